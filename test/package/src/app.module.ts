import { type CanActivate, Controller, type ExecutionContext, Injectable, Module } from '@nestjs/common';
import { Ctx, Payload } from '@nestjs/microservices';
import { JetStreamContext, JetStreamHandler, JetStreamModule, NonRetryableError } from 'nest-jetstream';
import { JetStreamDashboardModule } from 'nest-jetstream/dashboard';

@Injectable()
export class Greeter {
  greet(_text: string): void {}
}

@Controller()
export class GreetingsController {
  constructor(private readonly greeter: Greeter) {}

  @JetStreamHandler('greetings.{name}')
  greet(@Payload() word: string, @Ctx() ctx: JetStreamContext): void {
    if (!word) throw new NonRetryableError('Nothing to say');
    this.greeter.greet(`${word}, ${ctx.params.name}`);
  }
}

@Injectable()
export class OperatorGuard implements CanActivate {
  canActivate(context: ExecutionContext): boolean {
    return context.switchToHttp().getRequest<{ headers: { role?: string } }>().headers.role === 'operator';
  }
}

@Module({
  imports: [
    JetStreamModule.forRoot({
      service: 'greeter',
      connection: { servers: process.env.NATS_URL },
      streams: [{ name: 'GREETINGS', subjects: ['greetings.>'] }],
    }),
    JetStreamDashboardModule.forRoot({ guards: [OperatorGuard] }),
  ],
  controllers: [GreetingsController],
  providers: [Greeter],
})
export class AppModule {}
