// A run's permission mode. The sandbox reads it from the session's log, so it is stored.

import { effectiveMode, isConfined } from '../plugins/confine.mjs'
import { invalid, unsupported } from './errors.mjs'

const UNSANDBOXED = 'danger-full-access'
const MODES = ['read-only', 'workspace-write', UNSANDBOXED]

/** The mode of a run that names none, or null if nothing is confined. */
export function defaultMode(ctx) {
  return isConfined(ctx) ? effectiveMode(ctx) : null
}

export class Permissions {
  #ctx
  #default

  constructor(ctx, turns) {
    this.#ctx = ctx
    this.#default = defaultMode(ctx)
    // The stored mode is the latest run's, even if an earlier run's job had the last turn.
    ctx.on('agent/status', ({ agent, status }) => {
      const member = turns.of(agent)
      const { prompted, run } = member
      if (status === 'idle' && prompted && prompted !== run) this.apply(member, prompted)
    })
  }

  check({ permissionMode: mode }) {
    if (mode == null) return
    if (!MODES.includes(mode)) throw invalid(`permission mode must be one of ${MODES.join(', ')}`)
    if (!this.#default && mode !== UNSANDBOXED) {
      throw unsupported(`permission mode ${mode} cannot be enforced, as there is no sandbox`)
    }
  }

  modeOf(session) {
    return this.#default && this.#ctx.get('sandboxPolicy').resolve({ session }).mode
  }

  apply({ agent: { session }, parent }, run) {
    if (!this.#default) return
    const mode = run.permissionMode ?? this.#default
    const current = this.modeOf(session)
    if (mode === current) return
    // Nobody asked for these to widen: a turn that no run started, and a subagent made read-only.
    const isUnasked = parent ? parent.run === run : run.id === 0 && !run.permissionMode
    if (current === 'read-only' && isUnasked) return
    // A preset would also let a subagent ask for approvals.
    if (parent) session.append('sandbox/mode', { mode, source: 'delegation' })
    else this.set(session, mode)
  }

  set(session, mode) {
    if (!this.#default) return
    const presets = this.#ctx.get('permissionPresets')
    const names = presets ? [presets.defaultPreset, ...presets.names] : []
    const preset = names.find((name) => presets.resolve(name).sandbox === mode)
    if (preset) presets.set(session, preset)
    else session.append('sandbox/mode', { mode })
  }
}
