// Before each request the runtime looks for instruction files with some thirty calls of `realpath`
// and `stat`, one after the other. Each takes less time than handing it to a worker thread.

const fs = process.getBuiltinModule('node:fs')

export function readMetadataAtOnce() {
  const { statSync } = fs
  const realpathSync = fs.realpathSync.native
  const { native } = fs.realpath
  fs.realpath.native = (path, callback, ...rest) => {
    if (rest.length || typeof callback !== 'function') return native(path, callback, ...rest)
    try {
      process.nextTick(callback, null, realpathSync(path))
    } catch (error) {
      process.nextTick(callback, error)
    }
  }
  fs.promises.stat = async (path, options) => statSync(path, options)
}
