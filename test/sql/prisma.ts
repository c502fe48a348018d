// `npm test` installs and generates Prisma. It is loaded without types, so that `npm run typecheck` does not need it.
export const { Pool, PrismaClient, PrismaPg, TransactionalAdapterPrisma } = jest.requireActual('../prisma');
