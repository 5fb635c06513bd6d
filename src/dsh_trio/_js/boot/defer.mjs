// Loads six large libraries at their first use. They are over half of a start's files.

import { forEach } from './amend.mjs'

const Module = process.getBuiltinModule('node:module')

// These describe their stored state with zod, and check it only when they read it from a cache.
const ZOD_USERS = `agent-loop chunked-list goal llm-retry permission-presets plan-mode sandbox-policy
  session-title subagent time-context token-meter tool-subagent tool-todo user-questions
  working-directory`
const ZOD_BUILDERS = new Set(
  `array boolean custom discriminatedUnion enum lazy literal null number object record string union
  extend int loose max min nonnegative nullable omit optional positive readonly refine strict
  superRefine transform`.split(/\s+/),
)
const BUILD = Symbol('build')

export const DEFERRED = [
  forEach('app-boot', { imports: { semver: deferredImport } }),
  forEach('plugin-manager', { imports: { execa: deferredImport } }),
  forEach('tool-fs', { imports: { diff: deferredImport } }),
  forEach(
    `config-editor credentials-local plugin-manager sandbox-windows-acl settings skill-filesystem
    skill-office`,
    { imports: { yaml: deferredImport } },
  ),
  forEach(ZOD_USERS, {
    imports: { zod: (name, parent) => ({ z: recipe(() => Module.createRequire(parent)(name).z) }) },
  }),
]

/** The HTML parser behind web_fetch is required by a CommonJS library. */
export function deferHtmlParser() {
  const require = Module._load
  Module._load = function (name, parent, ...rest) {
    const now = () => require.call(this, name, parent, ...rest)
    const wait =
      name === '@mixmark-io/domino' && /^\/snapshot\/.*\/turndown\//.test(parent?.filename)
    return wait ? deferred(now) : now()
  }
}

function deferredImport(name, parent) {
  const library = deferred(() => Module.createRequire(parent)(name))
  return new Proxy({}, { get: (_, key) => (key === 'default' ? library : library[key]) })
}

/** Stands in for a library whose exports are functions and classes. */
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

/** Stands in for zod or a schema. It notes how schemas are built, and builds one when it is used. */
function recipe(build) {
  let real
  const built = () => {
    real ??= build()
    return real
  }
  const get = (_, key) => {
    if (key === BUILD) return built
    if (key === 'shape') return shapeOf(built)
    if (!ZOD_BUILDERS.has(key)) return built()[key]
    return (...args) => recipe(() => built()[key](...withSchemas(args)))
  }
  return new Proxy({}, { get })
}

function shapeOf(built) {
  return new Proxy({}, { get: (_, field) => recipe(() => built().shape[field]) })
}

/** `value` with the real schemas in place of their recipes. */
function withSchemas(value) {
  if (value?.[BUILD]) return value[BUILD]()
  if (Array.isArray(value)) return value.map(withSchemas)
  if (value?.constructor !== Object) return value
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, withSchemas(item)]))
}
