// The packer resolves each import by walking its virtual file system and parsing manifests.
// Between two packed modules the answer depends only on the executable, so it is kept on disk.

const fs = process.getBuiltinModule('node:fs')

const PACKED = 'file:///snapshot/'

export function rememberResolutions(resolve, cache, replaceFile) {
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

  return (specifier, context, next) => {
    const { parentURL, conditions } = context
    if (!parentURL?.startsWith(PACKED) || specifier.startsWith('node:')) {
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
