// Which folders a confined agent may see and write. The innermost rule for a path decides.

import { existsSync, realpathSync } from 'node:fs'
import { homedir } from 'node:os'
import { basename, dirname, isAbsolute, join, relative, sep } from 'node:path'

// What is hidden of a home that is itself the workspace.
const IN_A_HOME = [
  '.credentials.yaml',
  '.env',
  'attachments',
  'cache',
  'classic-sessions',
  'cordis.patch.yml',
  'llm-deepseek',
  'profiles',
  'sdk-minimal',
  'sessions',
  'settings.yaml',
  'settings.yaml.imported',
  'storages',
]

export class Folders {
  /** `{path, access}`, outermost first. The access is 'none', 'read' or 'write'. */
  rules

  constructor({ hidden, readable, temp }, { mode, workspaceRoot }) {
    const workspace = real(workspaceRoot)
    const own = mode === 'workspace-write' ? 'write' : 'read'
    const closed = hidden
      .map(real)
      .flatMap((path) => (path === workspace ? IN_A_HOME.map((name) => join(path, name)) : path))
    // By name, not by target: a link that is put in their place must open nothing.
    const opened = readable
      .map((path) => join(real(dirname(path)), basename(path)))
      .filter((path) => closed.some((folder) => isWithin(path, folder)))
    this.rules = [
      ...[...new Set(closed)].map((path) => ({ path, access: 'none' })),
      ...opened.map((path) => ({ path, access: 'read' })),
      { path: real(temp), access: own },
      { path: workspace, access: own },
    ].sort((a, b) => a.path.length - b.path.length)
  }

  /** For a path that has no links in it. */
  accessTo(path) {
    return this.rules.findLast((rule) => isWithin(path, rule.path))?.access ?? 'read'
  }
}

export function isWithin(path, folder) {
  const rest = relative(folder, path)
  return rest !== '..' && !rest.startsWith(`..${sep}`) && !isAbsolute(rest)
}

/** `path` without links, as far as it exists. */
export function real(path) {
  try {
    if (existsSync(path)) return realpathSync.native(path) // Asking costs less than an error.
  } catch {
    // It has just gone.
  }
  const parent = dirname(path)
  return parent === path ? path : join(real(parent), basename(path))
}

/** The checkout that a folder is part of. A user's home that is one holds nothing of a project. */
export function repositoryOf(folder) {
  if (folder === dirname(folder) || real(folder) === real(homedir())) return undefined
  return existsSync(join(folder, '.git')) ? folder : repositoryOf(dirname(folder))
}
