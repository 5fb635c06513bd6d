// Fails if a patch of the user's matches no row, which the runtime passes over in silence.
// This row is inserted by our last patch, so every later one is the user's.

export function apply(ctx) {
  const { options, parent } = ctx.fiber.entry
  const patches = parent.tree.config.patches
  const ours = patches.findIndex(({ insert }) => insert?.some(({ id }) => id === options.id))
  const rows = new Map()
  const collect = (row) => {
    rows.set(row.id, row)
    if (row.group && Array.isArray(row.config)) row.config.forEach(collect)
  }
  for (const [index, { id, name, insert }] of patches.entries()) {
    if (index > ours && (id !== undefined || !insert)) {
      if (id === undefined) throw new Error('an entry in patches has neither id nor insert')
      if (!rows.has(id)) throw new Error(`patches name the row "${id}", which this profile lacks`)
      if (insert ? !rows.get(id).group : name && name !== rows.get(id).name) {
        throw new Error(`a patch for "${id}" does not fit that row, ${rows.get(id).name}`)
      }
    }
    insert?.forEach(collect)
  }
}
