// test/sql/prisma-types.slow.spec.ts compiles this file, to check that Prisma's own types fit the adapters.
import type { TransactionHost } from '@nestjs-cls/transactional';
import { clsDatabase, type Outbox, prismaDatabase } from 'nest-jetstream/sql';
import type { Prisma } from './generated/prisma/client';
import type { PrismaClient, TransactionalAdapterPrisma } from './index';

declare const prisma: PrismaClient;
declare const tx: Prisma.TransactionClient;
declare const txHost: TransactionHost<TransactionalAdapterPrisma<PrismaClient>>;
declare const outbox: Outbox;

clsDatabase(txHost, prismaDatabase(prisma));
prismaDatabase(prisma.$extends({ model: { effect: { isMine: () => true } } }));
void outbox.publish(tx, 'out.a');
void outbox.publish(txHost.tx, 'out.a');

// @ts-expect-error A transaction is not a client.
prismaDatabase(tx);
// @ts-expect-error The client is not an adapter.
clsDatabase(txHost, prisma);
