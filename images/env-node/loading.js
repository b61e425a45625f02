// Finds a package's module and loads it: CommonJS or an ES module, in JavaScript or TypeScript.
'use strict';

const fs = require('node:fs');
const loader = require('node:module');
const path = require('node:path');
const { pathToFileURL } = require('node:url');
const { MODULE_SYNTAX } = require('./hooks');
const typescript = require('./typescript');

const { isFile } = typescript;
const SUFFIXES = [['.js', '.mjs', '.cjs'], typescript.SUFFIXES].flatMap((endings) => [
  ...endings,
  ...endings.map((ending) => `/index${ending}`),
]);
const NEEDS_IMPORT = ['ERR_REQUIRE_ESM', 'ERR_REQUIRE_ASYNC_MODULE'];

let hasHooks = false;

/**
 * @typedef {object} Loaded
 * @property {string} file
 * @property {string} name the export that the handler names
 * @property {any} exported
 */

/**
 * Looks in the current directory.
 * @param {string} handler `file.export`
 * @returns {Promise<Loaded>}
 */
async function load(handler) {
  const dot = handler.lastIndexOf('.');
  const name = handler.slice(dot + 1) || 'handler';
  const entries = fs.readdirSync('.');
  const isOnlyFile = entries.length === 1 && isFile(entries[0]);
  const file = path.resolve(isOnlyFile ? entries[0] : findFile(dot > 0 ? handler.slice(0, dot) : 'func'));
  if (entries.includes('node_modules')) {
    process.env.PATH += `:${path.resolve('node_modules/.bin')}`;
  }
  const exported = await (typescript.isTypeScript(file) ? loadTypeScript(file) : loadFile(file, isOnlyFile));
  return { file, name, exported };
}

/** @param {string} stem */
function findFile(stem) {
  const candidates = SUFFIXES.map((suffix) => stem + suffix);
  const file = candidates.find(isFile);
  if (!file) {
    throw Object.assign(new Error(`The package has none of ${candidates.join(', ')}`), { code: 'MODULE_NOT_FOUND' });
  }
  return file;
}

function registerHooks() {
  if (!hasHooks) {
    hasHooks = true;
    Reflect.get(loader, 'register')(pathToFileURL(require.resolve('./hooks')));
  }
}

/**
 * @param {string} file
 * @returns {Promise<any>}
 */
async function loadTypeScript(file) {
  Reflect.get(process, 'setSourceMapsEnabled')(true);
  typescript.enableRequire(registerHooks);
  if (!isDeclaredModule(file)) {
    try {
      return require(file);
    } catch (error) {
      if (!needsImport(error)) {
        throw error;
      }
    }
  }
  registerHooks();
  return import(pathToFileURL(file).href);
}

/** @param {string} file */
function isDeclaredModule(file) {
  if (/\.[cm]ts$/.test(file)) {
    return file.endsWith('.mts');
  }
  for (let folder = path.dirname(file); folder.startsWith(process.cwd()); folder = path.dirname(folder)) {
    const manifest = path.join(folder, 'package.json');
    if (isFile(manifest)) {
      return require(manifest).type === 'module';
    }
  }
  return false;
}

/** @param {unknown} error */
function needsImport(error) {
  return error instanceof Error && NEEDS_IMPORT.includes(Reflect.get(error, 'code'));
}

/**
 * @param {string} file
 * @param {boolean} isOnlyFile
 * @returns {Promise<any>}
 */
async function loadFile(file, isOnlyFile) {
  try {
    return require(file);
  } catch (error) {
    // No package.json says that it is a module, and older Node does not guess.
    if (error instanceof SyntaxError && MODULE_SYNTAX.test(error.message)) {
      const source = fs.readFileSync(file, 'utf8');
      // This is quicker than the hooks, for a file that cannot tell the difference.
      if (isOnlyFile && !source.includes('import.meta')) {
        const named = `${source}\n//# sourceURL=${pathToFileURL(file)}`;
        return import(`data:text/javascript,${encodeURIComponent(named)}`);
      }
      registerHooks();
    } else if (!needsImport(error)) {
      throw error;
    }
    return import(pathToFileURL(file).href);
  }
}

/**
 * What the handler may mean, best first.
 * @param {Loaded} loaded
 * @param {string[]} usualNames those that a default export, or `module.exports` itself, answers to
 * @returns {any[]}
 */
function candidates({ name, exported }, usualNames) {
  const unnamed = ['default', ...usualNames].includes(name) ? [exported, exported?.default] : [];
  return [exported?.[name], exported?.default?.[name], ...unnamed];
}

/**
 * Fails if the module exports something else. Otherwise it may yet listen, once some work is done.
 * @param {Loaded} loaded
 * @param {string} problem
 */
function awaitOwnListener({ exported }, problem) {
  const names = Object.keys(exported ?? {});
  if (names.length > 0) {
    throw new Error(`${problem}. It exports: ${names.join(', ')}`);
  }
  console.error(`${problem} yet.`);
  process.once('beforeExit', () => process.exit(1));
}

module.exports = { awaitOwnListener, candidates, load };
