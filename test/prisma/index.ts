export { TransactionalAdapterPrisma } from '@nestjs-cls/transactional-adapter-prisma';
export { PrismaPg } from '@prisma/adapter-pg';
// PrismaPg recognises only a Pool of its own copy of pg.
export { Pool } from 'pg';
export { PrismaClient } from './generated/prisma/client';
