// Each save of a session compresses a few kilobytes in a worker thread, with a compressor that is
// sized for an endless stream. Told the size, it is done sooner than it could be handed over.

const zlib = process.getBuiltinModule('node:zlib')

const SMALL = 128 << 10

export function compressSmallInputsAtOnce() {
  const { zstdCompress, zstdCompressSync } = zlib
  if (!zstdCompress || !zstdCompressSync) return
  zlib.zstdCompress = (input, options, callback) => {
    if (typeof input !== 'string' || input.length > SMALL || !callback) {
      return zstdCompress(input, options, callback)
    }
    const bytes = Buffer.from(input)
    try {
      const frame = zstdCompressSync(bytes, { pledgedSrcSize: bytes.length, ...options })
      process.nextTick(callback, null, frame)
    } catch (error) {
      process.nextTick(callback, error)
    }
  }
}
