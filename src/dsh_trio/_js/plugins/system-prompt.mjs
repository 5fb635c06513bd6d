// Puts the `system_prompt` option in place of the deployment's persona.
// It goes in as a variable's value, the one thing that the runtime's templating leaves alone.

export const inject = ['systemPrompt']

const PERSONA = ['deployment:persona-prefix', 'deployment:persona']

export function apply(ctx, { text }) {
  const deployed = [...ctx.systemPrompt.layers.global.sections.values()]
  const persona = deployed.find(({ name }) => PERSONA.includes(name))
  if (!persona) throw new Error('this runtime has no persona for system_prompt to replace')

  ctx.systemPrompt.variable('dsh_trio_system_prompt', () => text)
  ctx.on('system-prompt/assemble', (assembly, _context, next) => {
    for (const section of assembly.sections) {
      // An agent that was given a persona of its own keeps it.
      if (section.name === persona.name && section.text === persona.text) {
        section.text = '{{dsh_trio_system_prompt}}'
      }
    }
    return next()
  })
}
