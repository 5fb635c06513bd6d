// A session's header holds some 20 kB of tool schemas, which are frozen and seldom change. Yet the
// runtime freezes it again after each event, and writes them out whenever it wants their size.

export const SETTLED_SCHEMAS = {
  'dsh-util-values': { functions: { deepFreeze: oncePer((header) => header?.tools && header) } },
  'dsh-token-meter': { functions: { estimateToolsTokens: oncePer((header) => header?.tools) } },
}

/** Remembers a function's answer for as long as what `keyOf` picks lives, if that is frozen. */
function oncePer(keyOf) {
  const answers = new WeakMap()
  return (stock) => (header) => {
    const key = keyOf(header)
    if (!key || !Object.isFrozen(key)) return stock(header)
    if (!answers.has(key)) answers.set(key, stock(header))
    return answers.get(key)
  }
}
