// The answer for pip and uv. It uses page.js's helpers.

const WHEEL_TOOLS = ["pip", "uv"];

function wheelAnswer(choice) {
  const refusal = kind => text => ({ lines: [], notes: [note(kind, text)] });
  const ask = refusal("ask"), refuse = refusal("fails");
  if (!choice.gpu) return ask("Choose your GPU, or paste what the machine says of it.");
  if (needsDriver(choice.gpu) && !choice.driver) return ask("Choose your driver.");
  // Each project of the channel has its own indexes, and its own best one for the machine.
  const best = data.table[data.platforms[choice.platform].wheels[machineKey(choice.gpu, choice)]];
  if (!best?.some(Boolean)) return refuse("There are no wheels for this machine.");

  const [first] = Object.values(data.indexes[best.findIndex(Boolean)]);
  const names = packagesOf(choice.platform).length ? choice.with : Object.keys(first.requirements).slice(0, 1);
  if (!names.length) return ask("Choose at least one feature.");
  const extras = new Map();  // by a project's name and version
  const used = new Set();
  for (const name of names) {
    const owner = ownerOf(name), found = best[owner];
    const lacking = why => refuse(`There is no wheel of ${name} for this machine: ${why}. Use conda for it.`);
    if (!found) return lacking("it is not built as one");
    if (found.kind === "fails") return refuse(`No wheel runs on this machine. ${found.reason}.`);
    const { requirements, left_out } = data.indexes[owner][found.variant];
    if (!Object.hasOwn(requirements, name)) {
      return lacking(Object.hasOwn(left_out, name) ? left_out[name] : `it is not built for ${found.variant}`);
    }
    const [project, extra, version] = requirements[name], key = `${project} ${version}`;
    extras.set(key, [...extras.get(key) ?? [], ...extra ? [extra] : []]);
    used.add(found);
  }
  const wanted = [...extras].map(([key, own]) => key.replace(" ", own.length ? `[${own}]==` : "=="));
  const variants = [...new Set([...used].map(found => found.variant))];
  const [command, flag] = choice.tool === "uv" ? [["uv", "pip", "install"], "--index"] : [["pip", "install"], "--extra-index-url"];
  const indexes = variants.flatMap(variant => [flag, `${channels()[0]}/wheels/${encodeURIComponent(variant)}`]);
  // uv would stop at the first index that has a project, which may be the one for another project's variant.
  if (choice.tool === "uv" && variants.length > 1) indexes.push("--index-strategy", "unsafe-first-match");
  const onGpu = [...used].filter(found => found.kind !== "cpu");
  const verdicts = (onGpu.length ? onGpu : [...used].slice(0, 1)).map(found => verdictNote(found, choice));
  const notes = [...verdicts, note("dim", "It needs glibc 2.28 or later.")];
  if (onGpu.length) {
    notes.push(note("dim", "The code of other projects' wheels, such as torch, was not read. ",
      code(["gpuforge", "verify", "--solver", "uv", "--deep"]), " reads it."));
  }
  return { lines: [[...command, ...indexes, ...wanted].map(quote)], notes };
}

// Return the position of the project that has a wheel of the package, or else knows why there is none, or -1.
function ownerOf(name) {
  const positions = ["requirements", "left_out"].map(key =>
    data.indexes.findIndex(own => Object.values(own).some(index => Object.hasOwn(index[key], name))));
  return positions.find(position => position >= 0) ?? -1;
}
