// Loads four large libraries at their first use: 250 of the 650 files that a start reads.
// Only in a release where we have read how they are used: called, and never at start.

const fs = process.getBuiltinModule('node:fs')
const Module = process.getBuiltinModule('node:module')

const RELEASE = '0.2.1-rc.2'
const FIRST_PARTY = /^file:\/\/(\/snapshot\/.*\/@deepseek-ai\/dsh-[\w-]+)\/lib\/[\w-]+\.js$/
const IMPORT = /\nimport (\{[\w, ]+\}) from ("(?:execa|yaml|diff)");/g
const DEFERRED = '\nconst $1 = globalThis[Symbol.for("dsh-trio.defer")]($2, import.meta.url);'

export function deferLibraries(load) {
  let applies
  return (url, context, next) => {
    const loaded = load(url, context, next)
    const folder = FIRST_PARTY.exec(url)?.[1]
    if (!folder || typeof loaded.source !== 'string') return loaded
    applies ??= install(folder)
    return applies ? { ...loaded, source: loaded.source.replace(IMPORT, DEFERRED) } : loaded
  }
}

function install(folder) {
  const manifest = `${folder}/package.json`
  if (!fs.existsSync(manifest)) return false
  if (JSON.parse(fs.readFileSync(manifest, 'utf8')).version !== RELEASE) return false

  globalThis[Symbol.for('dsh-trio.defer')] = (name, parent) =>
    deferred(() => Module.createRequire(parent)(name))

  // The HTML parser behind web_fetch is required by a CommonJS library.
  const require = Module._load
  Module._load = function (name, parent, ...rest) {
    const now = () => require.call(this, name, parent, ...rest)
    const wait =
      name === '@mixmark-io/domino' && /^\/snapshot\/.*\/turndown\//.test(parent?.filename)
    return wait ? deferred(now) : now()
  }
  return true
}

// Stands in for a library whose exports are functions and classes.
function deferred(load) {
  let library
  function real(name) {
    library ??= load()
    return library[name]
  }
  // The target is never called, but must be something that can be called and constructed.
  const standIn = (_, name) =>
    new Proxy(real, {
      apply: (_, self, args) => Reflect.apply(real(name), self, args),
      construct: (_, args) => Reflect.construct(real(name), args),
      get: (_, key) => real(name)[key],
    })
  return new Proxy({}, { get: standIn })
}
