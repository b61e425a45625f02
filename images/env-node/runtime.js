// Runs a package's function or web app, doing before release all that does not need the package.
'use strict';

const { spawn } = require('node:child_process');
const fs = require('node:fs');
const { serveHandler } = require('./handler');
const { serveLambda } = require('./lambda');
const { rehearse } = require('./serving');
const { serveApp } = require('./web');

// Node and the linker read these once, as they start.
const STARTUP_VARIABLE = /^(NODE_(?!ENV$)|UV_|LD_|LANG$|LC_|OPENSSL_|SSL_CERT_)/;
const RELEASED = '--released';

/**
 * Waits for a function.
 * @returns {[string, string][]} its variables
 */
function park() {
  const release = fs.openSync('/.fnserver/release', 'r');
  const events = fs.openSync('/.fnserver/events', fs.constants.O_WRONLY);
  fs.writeSync(events, 'workers exec\nparked\n');
  const message = fs.readFileSync(release, 'utf8');
  fs.closeSync(release);
  fs.closeSync(events);
  if (!message.endsWith('\0\0')) {
    console.error('The server went away before it released this container.');
    process.exit(1);
  }
  return message.slice(0, -2).split('\0').map((entry) => {
    const equals = entry.indexOf('=');
    return [entry.slice(0, equals), entry.slice(equals + 1)];
  });
}

/** Node cannot replace itself, so this process stays as the new one's parent. */
function startAfresh() {
  const child = spawn(process.execPath, [__filename, RELEASED], { stdio: 'inherit' });
  process.on('SIGTERM', () => child.kill('SIGTERM'));
  child.on('exit', (code, signal) => (signal === 'SIGKILL' ? process.kill(process.pid, signal) : process.exit(code ?? 1)));
}

/** Node queues what a full pipe will not take, and that output would trail the reply. */
function writeOutputAtOnce() {
  for (const stream of [process.stdout, process.stderr]) {
    Reflect.get(stream, '_handle')?.setBlocking?.(true);
  }
}

async function main() {
  writeOutputAtOnce();
  // Each worker after the first is started with its function's variables.
  if (!process.argv.includes(RELEASED) && !process.env.FN_WORKER) {
    await rehearse();
    const changed = park().filter(([name, value]) => process.env[name] !== value);
    Object.assign(process.env, Object.fromEntries(changed));
    if (fs.existsSync('/.fnserver/workers')) {
      fs.mkdirSync(String(process.env.TMPDIR), 0o700);
    }
    if (changed.some(([name]) => STARTUP_VARIABLE.test(name))) {
      return startAfresh();
    }
  }
  const { FN_PACKAGE_DIR = '', FN_HANDLER = '', FN_LISTENER, PORT } = process.env;
  process.chdir(FN_PACKAGE_DIR);
  if (process.env.FN_FORMAT === 'lambda') {
    return serveLambda(FN_HANDLER);
  }
  await (FN_LISTENER ? serveHandler(FN_HANDLER, FN_LISTENER.replace(/^unix:/, '')) : serveApp(FN_HANDLER, Number(PORT)));
}

main().catch((error) => {
  console.error(error);
  console.error('The handler could not be loaded.');
  process.exit(1);
});
