// The packer resolves each import by walking its virtual file system and parsing manifests. Within
// the executable the answers depend on nothing else, so they are kept on disk.

const fs = process.getBuiltinModule('node:fs')

const PACKED = '/snapshot/'

/** What earlier starts of this executable have learnt. Additions are saved at exit. */
export function openMemory(cache, replaceFile) {
  const { size, mtimeMs } = fs.statSync(process.execPath)
  const file = `${cache}/resolved-${size}-${mtimeMs}.json`
  const known = read(file)
  const saved = known.size
  process.once('exit', () => {
    try {
      if (known.size > saved) replaceFile(file, JSON.stringify([...known]))
    } catch {
      // The next start is slower, no more.
    }
  })
  return known
}

export function rememberResolutions(resolve, known) {
  return (specifier, context, next) => {
    const { parentURL, conditions } = context
    if (!parentURL?.startsWith(`file://${PACKED}`) || specifier.startsWith('node:')) {
      return resolve(specifier, context, next)
    }
    const key = `${specifier} ${parentURL.slice(0, parentURL.lastIndexOf('/'))} ${conditions}`
    const hit = known.get(key)
    if (hit) return { url: hit[0], format: hit[1], shortCircuit: true }
    let delegated = false
    const result = resolve(specifier, context, (...args) => {
      delegated = true
      return next(...args)
    })
    if (!delegated) known.set(key, [result.url, result.format])
    return result
  }
}

function read(file) {
  try {
    return new Map(JSON.parse(fs.readFileSync(file, 'utf8')))
  } catch {
    return new Map()
  }
}
