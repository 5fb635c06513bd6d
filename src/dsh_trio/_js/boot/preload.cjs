// Runs before the runtime's own code, through NODE_OPTIONS.

const fs = require('node:fs')
const path = require('node:path')

const { DSH_TRIO_PRELOAD, DSH_HOME } = process.env
if (DSH_TRIO_PRELOAD) {
  const { restore, patch, shortcuts, ownDotenv } = JSON.parse(DSH_TRIO_PRELOAD)

  // The agent's commands and our worker threads get the user's settings, not ours.
  delete process.env.DSH_TRIO_PRELOAD
  for (const [name, value] of Object.entries(restore)) {
    if (value === null) delete process.env[name]
    else process.env[name] = value
  }

  if (DSH_HOME) writeProfilesAtomically(path.join(DSH_HOME, 'profiles'))
  limitDotenvFiles(ownDotenv)
  if (patch) addPatch(patch)
  if (process.env.DSH_TRIO_MCP_0) labelMcpStderr()
  exitOnFailedStart()
  if (shortcuts && process.getBuiltinModule?.('node:sea').isSea()) {
    require('./compiled.mjs').cacheCompiledCode(shortcuts.cache, shortcuts.kind)
    require('./index.mjs').speedUp(shortcuts, replaceFile)
  }
}

// The runtime loads `.env` from its directory and its home. The first counts only if the user chose
// that directory, and the second only for its keys.
function limitDotenvFiles(ownDotenv) {
  const here = path.resolve('.env')
  const inHome = DSH_HOME && path.join(DSH_HOME, '.env')
  const unread = new Set([here, inHome])
  const read = fs.readFileSync
  fs.readFileSync = function readFileSync(file, ...rest) {
    if (!unread.delete(file) || (file === here && ownDotenv)) return read(file, ...rest)
    if (file !== inHome) return ''
    return Object.entries(require('node:util').parseEnv(read(file, 'utf8').trimStart()))
      .filter(([name]) => /^(?!DSH_).*(KEY|PASSWORD|SECRET|TOKEN)/i.test(name))
      .map(([name, value]) => `${name}='${value.replace(/['\n]/g, '')}'`)
      .join('\n')
  }
}

// Every start truncates and rewrites files of its profile, and another runtime that reads one at
// that moment dies.
function writeProfilesAtomically(profiles) {
  const write = fs.writeFileSync
  fs.writeFileSync = function writeFileSync(file, data, options) {
    const plain = typeof file === 'string' && typeof data === 'string' && options === undefined
    if (!plain || path.dirname(path.dirname(file)) !== profiles) return write(file, data, options)
    if (!fs.existsSync(file)) replaceFile(file, data)
    // A real change goes the usual way, which keeps the user's symlink and file mode.
    else if (fs.readFileSync(file, 'utf8') !== data) write(file, data)
  }
}

function replaceFile(file, data) {
  const partial = `${file}.${Math.random().toString(36).slice(2)}.partial`
  try {
    fs.writeFileSync(partial, data, { flush: true })
    fs.renameSync(partial, file)
  } finally {
    fs.rmSync(partial, { force: true })
  }
}

// A runtime that fails to start prints why and sets its exit code, but can then wait on stdin for
// ever. Its first output shows that it did start.
function exitOnFailedStart() {
  const timer = setInterval(() => {
    if (process.exitCode) process.exit()
    if (process.stdout.bytesWritten) clearInterval(timer)
  }, 100).unref()
}

// MCP servers share the runtime's stderr, and a failed start must quote the right one.
function labelMcpStderr() {
  const processes = require('node:child_process')
  const { spawn } = processes
  const waits = require('./mcp-waits.cjs')
  waits.watchFetch()
  processes.spawn = (...args) => {
    const [command, words, options] = args
    const name = options?.env?.DSH_TRIO_MCP_NAME
    if (!name) return spawn(...args)
    if (options.stdio?.[2] !== 'inherit') return waits.watchProcess(name, spawn(...args))
    const child = spawn(command, words, { ...options, stdio: options.stdio.with(2, 'pipe') })
    // Whole lines only, or another server's output could land in the middle of a secret.
    const lines = child.stderr && require('node:readline').createInterface({ input: child.stderr })
    lines?.on('line', (line) => process.stderr.write(`[mcp-${name}] ${line}\n`))
    return waits.watchProcess(name, child)
  }
}

// For a command line that we may not change. It goes first, so that the user's patches win.
function addPatch(file) {
  const at = process.argv.findIndex((word) => /^--(profile|patch)(=|$)/.test(word))
  if (at > 0) process.argv.splice(at, 0, '--patch', file)
}
