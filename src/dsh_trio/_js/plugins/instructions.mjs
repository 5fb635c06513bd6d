// Decides which AGENTS.md files and skills exist, for the two plugins that send them to the model.

import { basename } from 'node:path'
import { isWithin, real, repositoryOf } from './folders.mjs'
import { currentSession, plain, wrap } from './services.mjs'

const SENDERS = ['agent-instructions', 'skill-filesystem']

export function limitInstructions(ctx, { whose, personal }) {
  const fs = plain(ctx, 'fs')
  if (!fs) return
  // Both ask for a file's status before they read it.
  wrap(fs, 'stat', async function (stat, target, ...rest) {
    const status = await stat(target, ...rest)
    const isInstruction =
      status?.type === 'file' &&
      SENDERS.includes(this.ctx.fiber.name) &&
      basename(target.displayPath) !== '.git'
    if (!isInstruction) return status
    return maySend(target, currentSession(ctx)?.header.cwd) ? status : undefined
  })

  function maySend({ displayPath: path, targetKey: linkedTo }, workspace) {
    if (whose === 'none') return false
    if (personal.some((each) => isWithin(path, each))) return whose === 'all'
    const project = workspace && [workspace, repositoryOf(workspace)].filter(Boolean)
    const bound = project?.find((folder) => isWithin(path, folder) || isWithin(path, real(folder)))
    return bound ? isWithin(linkedTo, real(bound)) : whose === 'all'
  }
}
