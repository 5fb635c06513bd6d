// Narrows the runtime's sandbox: writes stay in the workspace and one private temp folder, and the
// homes cannot be read. Each use follows the mode that its session has at that moment.

import { spawnSync } from 'node:child_process'
import { lstatSync } from 'node:fs'
import { dirname, isAbsolute, relative, sep } from 'node:path'
import { Folders, isWithin, real } from './folders.mjs'
import { currentSession, plain, wrap } from './services.mjs'

const UNCONFINED = 'danger-full-access'
const READERS = ['readText', 'streamText', 'readBytes', 'readByteRange', 'listDir']
const PROBE = '--ro-bind / / --dev /dev --unshare-pid --proc /proc -- true'.split(' ')
const HIDDEN = 'the sandbox hides it'

/** Whether the file tools and the shell both follow a session's mode. */
export function isConfined(ctx) {
  const enforcers = [ctx.get('fs'), ctx.get('shell')].filter(Boolean)
  return Boolean(ctx.get('sandboxPolicy')) && enforcers.every(({ sandboxMode }) => sandboxMode)
}

/** The mode of a new session, or null if the runtime has no such notion. */
export function effectiveMode(ctx) {
  const policy = ctx.get('sandboxPolicy')
  if (!policy) return null
  if (!isConfined(ctx)) return UNCONFINED
  const presets = ctx.get('permissionPresets')
  return presets ? presets.resolve(presets.defaultPreset).sandbox : policy.defaultMode
}

export function confine(ctx, settings, FsError) {
  if (ctx.get('fs')?.sandboxMode === undefined) return
  // The user's configuration may keep these outside the home.
  const moved = [plain(ctx, 'sessionPersistence')?.root, plain(ctx, 'credentials')?.spec?.filename]
  const hidden = [...new Set([...settings.hidden, ...moved.filter(Boolean)])]
  const readable = [...settings.readable, dirname(process.execPath)]
  const policyNow = () => ctx.get('sandboxPolicy').resolve({ session: currentSession(ctx) })
  const foldersOf = (policy, alsoHidden = []) =>
    policy.mode === UNCONFINED
      ? undefined
      : new Folders({ hidden: [...hidden, ...alsoHidden], readable, temp: settings.temp }, policy)
  // File tools and searches run beside the runtime, whose environment holds the keys.
  const forTools = (policy = policyNow()) => foldersOf(policy, ['/proc'])

  const fs = plain(ctx, 'fs')
  confineReads(fs, forTools, plain(ctx, 'attachments')?.root, FsError)
  confineWrites(fs, forTools, policyNow, FsError)
  confineSearches(plain(ctx, 'subprocess'), forTools)
  if (process.platform === 'linux') confineCommands(plain(ctx, 'sandbox'), foldersOf, settings)
}

function confineReads(fs, foldersNow, attachments, FsError) {
  for (const method of READERS.filter((name) => name in fs)) {
    wrap(fs, method, async (read, target, ...rest) => {
      // An image is named by the hash of its content, which only its own session knows.
      const isKnownImage =
        method === 'readBytes' && attachments && isWithin(target.targetKey, real(attachments))
      if (!isKnownImage && foldersNow()?.accessTo(target.targetKey) === 'none') {
        throw new FsError(`cannot read "${target.displayPath}": ${HIDDEN}`, 'FS_NOT_FOUND')
      }
      return read(target, ...rest)
    })
  }
}

function confineWrites(fs, foldersOf, policyNow, FsError) {
  wrap(fs, 'checkedTarget', async function (check, target, policy = policyNow()) {
    if (policy.mode !== 'workspace-write') return check(target, policy)
    const fresh = await this.resolve(target.displayPath)
    if (foldersOf(policy).accessTo(fresh.targetKey) === 'write') return fresh
    const denial = `cannot write "${target.displayPath}": file access denied under ${policy.mode} mode`
    throw new FsError(denial, 'FS_SANDBOX_DENIED')
  })
}

/** `grep` and `glob` run ripgrep outside the sandbox. It follows no link but the one that it is given. */
function confineSearches(subprocess, foldersNow) {
  wrap(subprocess, 'spawn', (spawn, spec) => {
    const folders = spec.argv[1] === '--no-config' && foldersNow()
    return spawn(folders ? { ...spec, argv: searchWithout(folders, spec) } : spec)
  })
}

function searchWithout(folders, { argv, cwd }) {
  const end = argv.indexOf('--')
  const [flags, given] = end < 0 ? [argv, '.'] : [argv.slice(0, end), argv[end + 1]]
  // Not `path.resolve`, which would take "link/.." for the folder that holds the link.
  const root = real(isAbsolute(given) ? given : cwd + sep + given)
  // ripgrep then reports this as a missing file, in words that reach the model.
  if (folders.accessTo(root) === 'none') return [...flags, '--', `/(${HIDDEN}) ${given}`]
  const inside = folders.rules.filter(({ path }) => path !== root && isWithin(path, root))
  const hidden = inside.filter(({ access }) => access === 'none').map(({ path }) => path)
  if (!hidden.length) return argv
  const withinHidden = inside
    .filter(({ path, access }) => access !== 'none' && folders.accessTo(dirname(path)) === 'none')
    .map(({ path }) => path)
    .filter((path) => statusOf(path)?.isDirectory())
  // ripgrep matches a path from its own directory if it lies there, and else whole.
  const literal = (path) => path.replaceAll(sep, '/').replace(/[\\*?[\]{}! ]/g, '\\$&')
  const globs = hidden.flatMap((path) => [
    `--glob=!/${literal(relative(real(cwd), path))}`,
    ...(isWithin(path, real(cwd)) ? [] : [`--glob=!**${literal(path)}`]),
  ])
  if (end < 0 && !withinHidden.length) return [...flags, ...globs]
  return [...flags, ...globs, '--', root, ...withinHidden]
}

function confineCommands(sandbox, foldersOf, { temp, bwrap }) {
  // The runtime would take it from PATH each time, where the agent may have put its own.
  sandbox.internals.probeBwrap = () =>
    Boolean(bwrap) && spawnSync(bwrap, PROBE, { timeout: 5000 }).status === 0
  wrap(sandbox, 'confine', (stock, argv, policy, ...rest) => {
    const narrow = (confined) => {
      const [program, ...runner] = confined.argv.slice(0, -argv.length - 1)
      if (!runner.includes('--ro-bind')) {
        throw new Error('the sandbox needs bubblewrap to hide the home: apt install bubblewrap')
      }
      // A workflow runs in this executable, which a command's own /tmp may hide.
      const own = argv.includes(process.execPath)
        ? ['--ro-bind', process.execPath, process.execPath]
        : []
      const added = [...own, ...mounts(foldersOf(policy)), '--setenv', 'TMPDIR', temp]
      // Root could otherwise take the mounts away, or open a file past them.
      if (process.getuid() === 0) {
        added.push('--cap-drop', 'CAP_SYS_ADMIN', '--cap-drop', 'CAP_DAC_READ_SEARCH')
      }
      return {
        ...confined,
        argv: [program === 'bwrap' ? bwrap : program, ...runner, ...added, '--', ...argv],
      }
    }
    const confined = stock(argv, policy, ...rest)
    return confined.then ? confined.then(narrow) : narrow(confined)
  })
}

/** The rules as bubblewrap's arguments. */
function mounts(folders) {
  const words = []
  const sealed = []
  const pinned = new Set(folders.rules.map(({ path }) => path))
  for (const { path, access } of folders.rules) {
    const status = statusOf(path)
    if (!status || status.isSymbolicLink()) continue
    if (access !== 'none') {
      words.push(access === 'write' ? '--bind' : '--ro-bind', path, path)
      continue
    }
    // A folder on the way could be renamed, and the next command would find it uncovered.
    for (const folder of writableAncestors(folders, path)) {
      if (!pinned.has(folder)) words.push('--bind', folder, folder)
      pinned.add(folder)
    }
    if (folders.accessTo(dirname(path)) === 'none') continue
    if (status.isDirectory()) {
      words.push('--tmpfs', path)
      sealed.push('--remount-ro', path)
    } else {
      words.push('--ro-bind', '/dev/null', path)
    }
  }
  return [...words, ...sealed]
}

function writableAncestors(folders, path) {
  const parent = dirname(path)
  if (parent === path || folders.accessTo(parent) !== 'write') return []
  return [...writableAncestors(folders, parent), parent]
}

function statusOf(path) {
  try {
    return lstatSync(path)
  } catch {
    return undefined
  }
}
