#!/bin/bash
# A shim for nvidia-smi in a build. A setup.py or CMake often asks it what to compile for, and the machine may
# have other GPUs or none. This lists one GPU for each architecture in $CUDA_ARCHS, the oldest first.

# Leaves any other question to the machine's own program.
pass_on() {
  while read -r program; do
    [[ $program -ef $0 ]] || exec "$program" "$@"
  done < <(type -ap nvidia-smi)
  echo "error: in this build, nvidia-smi answers only --query-gpu for compute_cap, name, index and count" >&2
  exit 2
}

words=" ${*//=/ } "
[[ $words =~ \ --query-gpu\ ([a-z_,]+)\  ]] || pass_on "$@"
fields=${BASH_REMATCH[1]}
[[ ,$fields =~ ^(,(compute_cap|name|gpu_name|index|count))+$ ]] || pass_on "$@"
chosen=
[[ $words =~ \ (-i|--id)\ ([0-9]+)\  ]] && chosen=${BASH_REMATCH[2]}

mapfile -t archs < <(grep -oE '[0-9]+' <<< "$CUDA_ARCHS" | sort -un)
[[ $words == *noheader* ]] || echo "${fields//,/, }"
for index in "${!archs[@]}"; do
  [[ ${chosen:-$index} == "$index" ]] || continue
  arch=${archs[index]} line=
  for field in ${fields//,/ }; do
    case $field in
      compute_cap) line+=", $((arch / 10)).$((arch % 10))" ;;
      index) line+=", $index" ;;
      count) line+=", ${#archs[@]}" ;;
      *) line+=", sm_$arch" ;;
    esac
  done
  echo "${line#, }"
done
