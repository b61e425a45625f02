// Finds a package's handler and loads it, as CommonJS or as an ES module.
'use strict';

const fs = require('node:fs');
const net = require('node:net');
const path = require('node:path');
const { pathToFileURL } = require('node:url');

const SUFFIXES = ['.js', '.mjs', '.cjs', '/index.js', '/index.mjs', '/index.cjs'];
const NEEDS_IMPORT = ['ERR_REQUIRE_ESM', 'ERR_REQUIRE_ASYNC_MODULE'];
const MODULE_SYNTAX = /import statement|token 'export'|'import\.meta'|top level bodies of modules/;

/**
 * Looks in the current directory.
 * @param {string} handler `file.export`
 * @param {string} socket where an FDK would listen
 * @returns {Promise<import('./serving').Handler | undefined>} nothing if the code listens by itself
 */
async function load(handler, socket) {
  const dot = handler.lastIndexOf('.');
  const name = handler.slice(dot + 1) || 'handler';
  const entries = fs.readdirSync('.');
  const isOnlyFile = entries.length === 1 && isFile(entries[0]);
  const file = path.resolve(isOnlyFile ? entries[0] : findFile(dot > 0 ? handler.slice(0, dot) : 'func'));

  const listens = watchForListener(path.dirname(socket));
  const exported = await loadFile(file, isOnlyFile);
  if (listens()) {
    return undefined;
  }
  const unnamed = name === 'handler' || name === 'default' ? [exported, exported?.default] : [];
  const found = [exported?.[name], exported?.default?.[name], ...unnamed].find((value) => typeof value === 'function');
  if (found) {
    return found;
  }
  const problem = `${file} exports no function named '${name}', and has not called fdk.handle`;
  const names = Object.keys(exported ?? {});
  if (names.length > 0) {
    throw new Error(`${problem}. It exports: ${names.join(', ')}`);
  }
  // It may do so once some work of its own is done.
  console.error(`${problem} yet.`);
  process.once('beforeExit', () => process.exit(1));
  return undefined;
}

/** @param {string} file */
function isFile(file) {
  return fs.existsSync(file) && fs.statSync(file).isFile();
}

/** @param {string} stem */
function findFile(stem) {
  const candidates = SUFFIXES.map((suffix) => stem + suffix);
  const file = candidates.find(isFile);
  if (!file) {
    throw new Error(`The package has none of ${candidates.join(', ')}`);
  }
  return file;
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
    if (error instanceof Error && NEEDS_IMPORT.includes(Reflect.get(error, 'code'))) {
      return import(pathToFileURL(file).href);
    }
    // A lone file has no package.json to say that it is a module, and older Node does not guess.
    if (isOnlyFile && error instanceof SyntaxError && MODULE_SYNTAX.test(error.message)) {
      const source = `${fs.readFileSync(file, 'utf8')}\n//# sourceURL=${pathToFileURL(file)}`;
      return import(`data:text/javascript,${encodeURIComponent(source)}`);
    }
    throw error;
  }
}

/**
 * Recognises an FDK by what it does, since a bundler may have renamed its files.
 * @param {string} directory
 * @returns {() => boolean} ends the watch, and tells whether anything listens in the directory
 */
function watchForListener(directory) {
  const { prototype } = net.Server;
  const { listen } = prototype;
  let seen = false;
  prototype.listen = function (/** @type {any[]} */ ...parameters) {
    const address = parameters[0]?.path ?? parameters[0];
    seen = seen || (typeof address === 'string' && path.dirname(address) === directory);
    return Reflect.apply(listen, this, parameters);
  };
  return () => {
    prototype.listen = listen;
    return seen;
  };
}

module.exports = { load };
