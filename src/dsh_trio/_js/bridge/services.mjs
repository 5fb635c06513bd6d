// Access to the runtime's services, where it offers no event for what we need.

import { wrap as wrapOrFail } from '../plugins/services.mjs'

export { original, plain } from '../plugins/services.mjs'

/** As `wrap` of the launch's plugins, but a service that lacks the method is left alone. */
export function wrap(service, method, around) {
  if (typeof service?.[method] === 'function') wrapOrFail(service, method, around)
}

export function jobsOf(ctx, agent) {
  const jobs = ctx.get('jobs')
  // Before 0.2 a job's caller is the agent itself.
  const caller = jobs?.onJobDone ? agent : agent.id
  const isOwn = (job) => (job.owner ?? job.ownerSession) === agent.id
  const live = (jobs?.list(caller) ?? []).filter((job) => isOwn(job) && !job.finishedAt)
  return { jobs, caller, live }
}

export function drainOf(subagents) {
  return subagents?.drainChildren ?? subagents?.drainContinuableChildren
}

/** The plugin that wrote a message, or `user`. Before 0.2 all plugins share one kind. */
export function authorOf({ source }) {
  return source.plugin ?? source.kind
}

// Frozen, or fetch would add a stack to it, with which older runtimes cannot store the turn's end.
export const BY_USER = Object.freeze({ kind: 'user' })
