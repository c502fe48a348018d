import { readFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { Extractor, ExtractorConfig } from '@microsoft/api-extractor';
import ts from 'typescript';
import { fromRoot } from '../../support/paths.mjs';

const SHARED_REPORTS = ['nest-jetstream.api.md', 'nest-jetstream-contracts.api.md'];

/** Compares an entry point of the built package with its report, or writes the report. Returns the problems. */
export function extract(configFile, { update }) {
  const config = ExtractorConfig.loadFileAndPrepare(fromRoot(configFile));
  const [{ fileName }] = config.reportConfigs;
  const problems = [];
  const { apiReportChanged } = Extractor.invoke(config, {
    localBuild: update,
    messageCallback(message) {
      message.handled = true;
      // Console messages describe the report's state, which the code below reports itself.
      if (message.category === 'console' || !['error', 'warning'].includes(message.logLevel)) return;
      if (message.messageId === 'ae-forgotten-export' && isShared(/"(\w+)"/.exec(message.text)[1])) return;
      problems.push(message.formatMessageWithLocation(fromRoot()));
    },
  });

  const report = relative(fromRoot(), join(config.reportFolder, fileName));
  if (apiReportChanged && !update) problems.push(`${report} is stale. Run \`npm run api\` and commit it.`);
  const fresh = readFileSync(join(config.reportTempFolder, fileName), 'utf8');
  return [...problems, ...linesWithAny(fresh).map((line) => `\`any\` in the public API: ${line}`)];
}

/** A type that several entry points use is exported once: by the main entry point, or by `/contracts`. */
function isShared(name) {
  const reports = SHARED_REPORTS.map((report) => readFileSync(fromRoot('api', report), 'utf8'));
  return new RegExp(`^export (class|interface|type) ${name}\\b`, 'm').test(reports.join('\n'));
}

function linesWithAny(report) {
  const code = /```ts\n([^]*)```/.exec(report)[1];
  const file = ts.createSourceFile('report.d.ts', code, ts.ScriptTarget.Latest);
  const lines = [];
  (function visit(node) {
    if (node.kind === ts.SyntaxKind.AnyKeyword) {
      lines.push(code.split('\n')[file.getLineAndCharacterOfPosition(node.end).line].trim());
    }
    ts.forEachChild(node, visit);
  })(file);
  return lines;
}
