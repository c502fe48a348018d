import { serve } from '../shared/serve.js';
import { StockModule } from './stock.module.js';

void serve(StockModule);
