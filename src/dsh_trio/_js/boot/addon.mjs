// To load the small addon that locks session files, the packer copies or hashes the whole 100 MB
// scope around it, at each start. The addon needs none of its neighbours.

const fs = process.getBuiltinModule('node:fs')

const ADDON = /^\/snapshot\/.*\/@deepseek-ai\/node-addon-system-[\w-]+\/bin\/(\w+\/)?system\.node$/

export function loadAddonAlone(cache, replaceFile) {
  const native = process.dlopen
  // The packer has wrapped dlopen by the next tick.
  process.nextTick(() => {
    const packed = process.dlopen
    process.dlopen = (module, file, ...flags) => {
      if (ADDON.test(file)) {
        try {
          return native.call(process, module, copyOf(file, cache, replaceFile), ...flags)
        } catch {
          // The cache may be full, or mounted noexec. The packer's way may still work.
        }
      }
      return packed.call(process, module, file, ...flags)
    }
  })
}

function copyOf(file, cache, replaceFile) {
  const content = fs.readFileSync(file)
  const copy = `${cache}/${process.getBuiltinModule('node:crypto').hash('sha256', content)}.node`
  if (!fs.existsSync(copy) || !content.equals(fs.readFileSync(copy))) replaceFile(copy, content)
  return copy
}
