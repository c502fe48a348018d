import { serve } from '../shared/serve.js';
import { OrdersModule } from './orders.module.js';

void serve(OrdersModule);
