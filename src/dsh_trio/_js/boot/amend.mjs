// Changes the runtime's own modules as they load: some imports and functions get stand-ins.

const FIRST_PARTY = /^file:\/\/\/snapshot\/.*\/@deepseek-ai\/([\w-]+)\/lib\/([\w-]+)\.js$/
const IMPORT = /^import (?:(\w+), )?\{ ([\w$, ]+) \} from "([\w:/]+)";$/gm
const KEY = 'dsh-trio.amendments'

/**
 * Each table has amendments by package. Their `imports` make what stands in for a library. Their
 * `functions` each take a function of the package's main module, and return the one to use. A
 * `cut` is text to leave out.
 */
export function amendModules(load, tables) {
  const amendments = {}
  for (const [name, { imports, functions, cut }] of tables.flatMap(Object.entries)) {
    amendments[name] = {
      imports: { ...amendments[name]?.imports, ...imports },
      functions: { ...amendments[name]?.functions, ...functions },
      cut: cut ?? amendments[name]?.cut,
    }
  }
  globalThis[Symbol.for(KEY)] = amendments
  return (url, context, next) => {
    const loaded = load(url, context, next)
    const [, name, file] = FIRST_PARTY.exec(url) ?? []
    if (!amendments[name] || typeof loaded.source !== 'string') return loaded
    const { imports, functions, cut = '' } = amendments[name]
    const own = `globalThis[Symbol.for('${KEY}')]['${name}']`
    const source = withImports(loaded.source.replace(cut, ''), Object.keys(imports), own)
    const replaced = file === 'index' ? Object.keys(functions) : []
    return { ...loaded, source: source + replaced.map((each) => replacement(each, own)).join('') }
  }
}

/** A table with the same amendment for each of these `dsh-` packages. */
export function forEach(packages, amendment) {
  return Object.fromEntries(packages.split(/\s+/).map((name) => [`dsh-${name}`, amendment]))
}

function withImports(source, libraries, own) {
  if (!libraries.length) return source
  return source.replace(IMPORT, (line, whole, names, library) => {
    if (!libraries.includes(library)) return line
    const bindings = (whole ? `default: ${whole}, ` : '') + names.replaceAll(' as ', ': ')
    return `const { ${bindings} } = ${own}.imports['${library}']('${library}', import.meta.url);`
  })
}

/** A global is replaced for this module alone. */
function replacement(name, own) {
  const make = `${own}.functions.${name}`
  return name in globalThis
    ? `\n;var ${name} = ${make}(globalThis.${name})`
    : `\n;${name} = ${make}(${name})`
}
