// The web UI loads one script for each plugin. The installer puts this folder's other files in
// MODULES, each as a function of `module` and `require`.
window.__ModuleLoader__.load({
  id: 'dsh-trio-heal',
  factory(requireFromUi) {
    const loaded = {}
    function requireFile(name) {
      if (!(name in MODULES)) return requireFromUi(name)
      if (!(name in loaded)) {
        loaded[name] = {}
        MODULES[name](loaded[name], requireFile)
      }
      return loaded[name].exports
    }
    return requireFile('./index.cjs')
  },
})
