// Node's compile cache saves a module before it has run, so each start would compile its functions
// anew. But V8 answers a second request for a module with all that it has compiled of it so far.
// So the first runtime of a kind turns the cache on only after some work, and asks for each again.

const fs = process.getBuiltinModule('node:fs')
const Module = process.getBuiltinModule('node:module')

const { ENABLED } = Module.constants.compileCacheStatus
const PREFIX = 'compiled'
const KEPT_FOLDERS = 20
// Long enough for most of a turn, and too short for V8 to drop the code of the start as unused.
const SAVE_AFTER_MS = 3000
// Neither is a file.
const EVERY_MODULE = new URL('every-module.mjs', import.meta.url).href
const EMPTY_MODULE = new URL('empty-module.mjs', import.meta.url).href

/** `kind` tells apart the runtimes that load different plugins. */
export function cacheCompiledCode(cache, kind) {
  const folder = `${cache}/${PREFIX}-${digestOf(kind)}`
  const finished = `${folder}/finished`
  // Unlike NODE_COMPILE_CACHE, this call does not reach child processes.
  if (fs.existsSync(finished)) return void Module.enableCompileCache(folder)
  const stopRecording = recordModules()
  afterSomeWork(() => {
    try {
      const sources = stopRecording()
      // The user's environment may have turned the cache off, or put it elsewhere.
      if (Module.enableCompileCache(folder).status !== ENABLED) return
      compileAgain(sources)
      Module.flushCompileCache()
      fs.writeFileSync(finished, '')
      removeOldFolders(cache)
    } catch {
      // The next start is slower, no more.
    }
  })
}

/** It changes when the runtime or this package is installed again. */
function digestOf(kind) {
  const files = [process.execPath, import.meta.filename]
  const text = JSON.stringify([kind, files.map((file) => [file, fs.statSync(file).mtimeMs])])
  return process.getBuiltinModule('node:crypto').hash('sha256', text).slice(0, 16)
}

function recordModules() {
  const sources = new Map()
  let hooks
  // By the next tick the packer has registered its hooks, so that this one sees their results.
  process.nextTick(() => {
    hooks = Module.registerHooks({
      load(url, context, next) {
        const loaded = next(url, context)
        if (loaded.format === 'module' && loaded.source) sources.set(url, loaded.source)
        return loaded
      },
    })
  })
  return () => {
    hooks.deregister()
    return sources
  }
}

/** Call `save` once: soon after a server has first answered well, or at an earlier exit. */
function afterSomeWork(save) {
  const replies = process
    .getBuiltinModule('node:diagnostics_channel')
    .channel('undici:request:headers')
  replies.subscribe(function onReply({ response }) {
    if (response.statusCode !== 200) return
    replies.unsubscribe(onReply)
    process.once('exit', save)
    setTimeout(() => {
      process.off('exit', save)
      save()
    }, SAVE_AFTER_MS).unref()
  })
}

/** Under another `type`, a module counts as new. None runs, as the last import cannot be linked. */
function compileAgain(sources) {
  const imports = [...sources.keys()].map(
    (url) => `import ${JSON.stringify(url)} with { type: 'x' }`,
  )
  sources.set(EVERY_MODULE, [...imports, "import { noSuchName } from 'anywhere'"].join('\n'))
  const found = { format: 'module', shortCircuit: true }
  const hooks = Module.registerHooks({
    // What the modules themselves import does not matter, and may not exist.
    resolve: (url) => ({ ...found, url: sources.has(url) ? url : EMPTY_MODULE }),
    load: (url) => ({ ...found, source: sources.get(url) ?? '' }),
  })
  try {
    Module.createRequire(import.meta.url)(EVERY_MODULE)
  } catch {
    // As planned.
  } finally {
    hooks.deregister()
  }
}

function removeOldFolders(cache) {
  const names = fs.readdirSync(cache).filter((name) => name.startsWith(PREFIX))
  const ageOf = (name) => -fs.statSync(`${cache}/${name}`).mtimeMs
  for (const name of names.sort((a, b) => ageOf(a) - ageOf(b)).slice(KEPT_FOLDERS)) {
    fs.rmSync(`${cache}/${name}`, { recursive: true, force: true })
  }
}
