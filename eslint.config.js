import { defineConfig } from 'eslint/config';
import tseslint from 'typescript-eslint';

// A folder may import from the rows above its own, and never from one below or beside it.
const layers = [
  ['model'],
  ['spec'],
  ['s3', 'druid'],
  ['ledger'],
  ['sources', 'inspect'],
  ['scan'],
  ['plan'],
  ['compiler'],
  ['runs'],
  ['tables'],
  ['controller'],
  ['status', 'onboarding'],
  ['metrics'],
  ['http', 'console'],
  ['gateway'],
  ['cli'],
];

const importOrder = layers.flatMap((row, index) =>
  row.map((folder) => {
    const forbidden = [...layers.slice(index).flat(), 'main'].filter((other) => other !== folder);
    const pattern = { regex: `^(\\.\\./)+(${forbidden.join('|')})[/.]`, message: 'Imports point only upward.' };
    return { files: [`src/${folder}/**`], rules: { 'no-restricted-imports': ['error', { patterns: [pattern] }] } };
  }),
);

export default defineConfig(
  { ignores: ['dist'] },
  tseslint.configs.recommended,
  {
    files: ['src/**/*.{ts,tsx}', 'deploy/**/*.ts', 'scripts/**/*.ts'],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: { '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }] },
  },
  importOrder,
  {
    // `preview` submits only SELECT statements.
    files: ['src/**/*.ts'],
    ignores: ['src/runs/effects.ts', 'src/onboarding/preview.ts'],
    rules: {
      'no-restricted-properties': [
        'error',
        ...['submitTask', 'markUsed', 'markUnused'].map((property) => ({
          property,
          message: 'Writes go through executeEffect.',
        })),
      ],
    },
  },
);
