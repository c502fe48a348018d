import { serve } from '../shared/serve.js';
import { PaymentsModule } from './payments.module.js';

void serve(PaymentsModule);
