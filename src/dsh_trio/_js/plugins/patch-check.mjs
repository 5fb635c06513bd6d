// Fails if a patch of the user's matches no row, which the runtime passes over in silence.
// This row is inserted by our last patch, so every later one is the user's.

export function apply(ctx) {
  const { options, parent } = ctx.fiber.entry
  const patches = ctx.get('profileContext')?.overlays ?? parent.tree.config.patches
  const ours = patches.findIndex(({ insert }) => insert?.some(({ id }) => id === options.id))
  const rows = new Map()
  const collect = (row) => {
    rows.set(row.id, row)
    if (row.group && Array.isArray(row.config)) row.config.forEach(collect)
  }
  for (const { insert } of parent.tree.config.patches) insert?.forEach(collect)

  for (const { id, name, insert } of patches.slice(ours + 1)) {
    if (id === undefined) {
      if (insert) continue
      throw new Error('an entry in patches has neither id nor insert')
    }
    const row = rows.get(id)
    if (!row) throw new Error(`patches name the row "${id}", which this profile lacks`)
    if (insert ? !row.group : name && name !== row.name) {
      throw new Error(`a patch for "${id}" does not fit that row, ${row.name}`)
    }
  }
}
