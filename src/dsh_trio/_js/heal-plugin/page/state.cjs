// What the page knows: the healer's status, the unsaved changes and the outcome of the last save.
const { useEffect, useState } = require('react')

const POLL_MS = 1000
const TYPING_PAUSE_MS = 150
const EDIT_KEY = 'dsh-trio-heal/unsaved'

const toDraft = (rule, key) => ({ ...rule, models: rule.models.join('\n'), key })
const withoutKeys = (drafts) => drafts.map(({ key: _, ...fields }) => fields)
const same = (one, other) => JSON.stringify(one) === JSON.stringify(other)

async function call(name, params) {
  const response = await fetch(`api/dsh-trio-heal/${name}`, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify(params),
  })
  if (!response.ok) throw new Error(`HTTP ${response.status}`)
  return response.json()
}

/** The status, with the healer's remarks on each card under that card's key. */
async function readStatus(drafts, catalog) {
  try {
    const status = await call('status', { drafts: drafts && withoutKeys(drafts), catalog })
    const cards = (status.cards ?? []).map((card, index) => [drafts?.[index].key ?? index, card])
    return { ...status, cards: Object.fromEntries(cards) }
  } catch (error) {
    return { unreachable: error.message }
  }
}

/** Polls. A change of input drops the answer on its way, which may be from before a save. */
function useStatus(drafts, catalog, paused) {
  const [status, setStatus] = useState(null)
  useEffect(() => {
    if (paused) return
    let wanted = true
    let timer = setTimeout(poll, drafts ? TYPING_PAUSE_MS : 0)
    async function poll() {
      const next = await readStatus(drafts, catalog)
      if (!wanted) return
      setStatus(next)
      timer = setTimeout(poll, POLL_MS)
    }
    return () => {
      wanted = false
      clearTimeout(timer)
    }
  }, [drafts, catalog, paused])
  return [status, setStatus]
}

// The catalog only fills the menus and the hints, so without it names can still be typed.
function useCatalog(loadCatalog) {
  const [catalog, setCatalog] = useState({})
  useEffect(() => {
    loadCatalog().then(setCatalog, console.warn)
  }, [loadCatalog])
  return catalog
}

/** Unsaved `drafts`, and the `base` rules that they began from. They last as long as the tab. */
function useEdit() {
  const [edit, setEdit] = useState(() => JSON.parse(sessionStorage.getItem(EDIT_KEY)))
  function keep(next) {
    setEdit(next)
    if (next) sessionStorage.setItem(EDIT_KEY, JSON.stringify(next))
    else sessionStorage.removeItem(EDIT_KEY)
  }
  return [edit, keep]
}

function warnOfUnsavedChanges() {
  const warn = (event) => sessionStorage.getItem(EDIT_KEY) && event.preventDefault()
  window.addEventListener('beforeunload', warn)
  return () => window.removeEventListener('beforeunload', warn)
}

function useSettings(loadCatalog) {
  const catalog = useCatalog(loadCatalog)
  const [edit, setEdit] = useEdit()
  const [saving, setSaving] = useState(false)
  const [outcome, setOutcome] = useState(null)
  const [status, setStatus] = useStatus(edit?.drafts, catalog, saving)

  const editable = Boolean(status?.running && !status.problem && !status.lockedBy)
  const base = edit?.base ?? status?.rules ?? []
  const drafts = edit?.drafts ?? base.map(toDraft)

  /** Replace the unsaved rules, or discard them with null. */
  function change(next) {
    if (saving) return
    setEdit(next && { drafts: next, base })
    setOutcome(null)
  }

  async function save(suggestion) {
    if (saving) return
    setSaving(true)
    setOutcome(null)
    const answer = await call('save', { drafts: withoutKeys(drafts), base, suggestion }).catch(
      (error) => ({ refused: 'failed', cause: error.message }),
    )
    setStatus(await readStatus(answer.refused ? edit?.drafts : undefined, catalog))
    if (!answer.refused) setEdit(null)
    setOutcome({ ...answer, suggestion })
    setSaving(false)
  }

  // "Saved" is shown only while the healer reports those very rules in force.
  const saved = editable && Boolean(outcome?.write) && same(outcome.write, status.rules)
  const refusal = outcome?.refused ? outcome : null
  return { status, catalog, editable, edit, drafts, saved, refusal, change, save }
}

module.exports = { useSettings, warnOfUnsavedChanges }
