import js from '@eslint/js';
import { defineConfig, globalIgnores } from 'eslint/config';
import globals from 'globals';
import tseslint from 'typescript-eslint';

const unusedVariables = {
  '@typescript-eslint/no-unused-vars': [
    'error',
    { argsIgnorePattern: '^_', varsIgnorePattern: '^_', ignoreRestSiblings: true },
  ],
};

export default defineConfig(
  globalIgnores(['dist/', 'build/', '.cache/', 'coverage/', 'test/prisma/generated/']),
  {
    extends: [js.configs.recommended],
    languageOptions: { globals: globals.node },
    linterOptions: { reportUnusedDisableDirectives: 'error' },
    rules: { eqeqeq: ['error', 'smart'] },
  },
  {
    files: ['{test,bench,scripts}/**/*.{ts,mts,cts}'],
    extends: [tseslint.configs.recommended],
    // Tests pass ill-typed input on purpose.
    rules: { ...unusedVariables, '@typescript-eslint/no-explicit-any': 'off' },
  },
  {
    files: ['{lib,sample}/**/*.ts'],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: {
      // The root project maps 'nest-jetstream' to lib/, so linting needs no build.
      parserOptions: { project: './tsconfig.json', tsconfigRootDir: import.meta.dirname },
    },
    rules: {
      ...unusedVariables,
      '@typescript-eslint/no-explicit-any': 'error',
      '@typescript-eslint/no-floating-promises': 'error',
    },
  },
  {
    files: ['page/**/*.{ts,tsx}'],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { project: './page/tsconfig.json', tsconfigRootDir: import.meta.dirname } },
    rules: {
      ...unusedVariables,
      // Payloads, subjects, headers and errors must stay text.
      'no-restricted-syntax': [
        'error',
        {
          selector: ':matches(Identifier, JSXIdentifier)[name=/^(dangerouslySetInnerHTML|innerHTML|outerHTML)$/]',
          message: 'The page renders text only.',
        },
      ],
    },
  },
  {
    files: ['lib/**/*.ts', 'page/**/*.{ts,tsx}'],
    rules: { '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }] },
  },
);
