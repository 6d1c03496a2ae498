#!/bin/bash
# Stands in front of each compiler: compiler.sh host|nvcc|clang REAL-COMPILER ARGUMENT...
# Helper version 4.
# It gives GPU code the variant's architectures, keeps the build machine out of the result, and adds ccache.
kind=$1 compiler=$2
shift 2

# An object names its headers, so one compile serves several Pythons only if those have the same paths in all.
# These are the folders of Python packages, each by the name of a link to it that is the same in every build.
declare -A package_folders=([site-packages]=${SP_DIR:-})
[[ ${Torch_DIR:-} != */torch/share/cmake/Torch ]] || package_folders[torch-packages]=${Torch_DIR%/torch/share/*}
is_linked=""

# Prints a path without the Python version, which setuptools puts in the names of its build folders.
without_python() {
  sed -E 's/-cpython-3[0-9]+t?//g' <<<"$1"
}

# With ROCM_SDK, toolchain.sh has gathered the machine's ROCm in ROCM_PATH. Otherwise it is in host.
rocm=$PREFIX
[[ -z ${ROCM_SDK:-} ]] || rocm=$ROCM_PATH

arguments=() own_targets=() sources=() objects=() output="" mode=link is_hip="" own_gfx=""
while (($#)); do
  word=$1
  shift
  # Code for this machine's processor would crash on older ones.
  [[ $word != *-march=native* && $word != *-mcpu=native* ]] || export ASKED_FOR_NATIVE=1
  word=${word//-march=native/-mtune=generic} word=${word//-mcpu=native/-mtune=generic}
  word=${word//-mtune=native/-mtune=generic}
  # The toolkit is conda's, wherever the project expects it.
  if [[ $word =~ ^(-I|-L|-isystem=?)?/usr/local/cuda[-0-9.]*(/.*)?$ ]]; then
    word=${BASH_REMATCH[1]}${CUDA_HOME:-/no/cuda}${BASH_REMATCH[2]}
  elif [[ $word =~ ^(-I|-L|-isystem=?)?/opt/rocm[-0-9.]*(/hip)?(/.*)?$ ]]; then
    word=${BASH_REMATCH[1]}$rocm${BASH_REMATCH[3]}
  fi
  if [[ $word =~ ^(-I|-isystem=?)(/.*) || ${arguments[*]: -1} =~ ^(-I|-isystem)$ && $word =~ ^()(/.*) ]]; then
    flag=${BASH_REMATCH[1]} headers=${BASH_REMATCH[2]}
    for name in "${!package_folders[@]}"; do
      folder=${package_folders[$name]} link=$BUILD_PREFIX/$name
      [[ -n $folder && $headers == "$folder"/* ]] || continue
      [[ -L $link ]] || ln -sT "$folder" "$link" 2>/dev/null # another compile may be making it
      [[ ! $link -ef $folder ]] || word=$flag$link${headers#"$folder"} is_linked=yes
    done
  fi
  # nvcc's host compiler is conda's too, where the project names one of its author's machine.
  if [[ $kind == nvcc && $word =~ ^(-ccbin|--compiler-bindir)(=(.*))?$ ]]; then
    attached=${BASH_REMATCH[2]} named=${BASH_REMATCH[3]:-${1:-}}
    if [[ $named =~ ^/usr/bin/?$|^(/(usr|opt)/.*/(gcc|g\+\+|cc|c\+\+)(-[0-9.]+)?|(gcc|g\+\+)-[0-9.]+)$ && $named != "$BUILD_PREFIX"/* ]]; then
      [[ -n $attached ]] || shift
      continue
    fi
  fi
  case $kind:$word in
    nvcc:-gencode | nvcc:--generate-code | nvcc:-arch | nvcc:--gpu-architecture | nvcc:-code | nvcc:--gpu-code)
      own_targets+=("$word" "$1")
      shift
      continue
      ;;
    nvcc:-gencode=* | nvcc:--generate-code=* | nvcc:-arch=* | nvcc:--gpu-architecture=* | nvcc:-code=* | nvcc:--gpu-code=*)
      own_targets+=("$word")
      continue
      ;;
    clang:--offload-arch=* | clang:--amdgpu-target=* | clang:--cuda-gpu-arch=*)
      is_hip=yes own_gfx+=" ${word#*=}"
      continue
      ;;
    clang:hip | clang:-xhip | clang:*.hip | clang:--hip-link) is_hip=yes ;;
    nvcc:-ptx | nvcc:--ptx | nvcc:-cubin | nvcc:--cubin | nvcc:-optix-ir | nvcc:--optix-ir | nvcc:--preprocess) mode=single ;;
    *:-c | *:-dc | nvcc:--compile | nvcc:--device-c | *:-fatbin | *:--fatbin | *:-E | *:-S | *:-M | *:-MM) [[ $mode == single ]] || mode=compile ;;
  esac
  case $word in
    -o) output=${1:-} ;;
    -*) ;;
    *.s | *.S | *.sx) CCACHE_DIR="" ;; # ccache does not know the files that the assembler includes
    *.cu | *.hip | *.cpp | *.cc | *.cxx | *.c) sources+=("$word") ;;
    *.o) [[ $word == "$output" ]] || objects+=("$word") ;;
  esac
  arguments+=("$word")
done

# The project only asks a question, such as --version.
((${#arguments[@]} + ${#own_targets[@]} + ${#sources[@]} > 1)) || exec "$compiler" "${arguments[@]}" "${own_targets[@]}"

# EXTRA_FLAGS, from the recipe, come last and so win. Each goes where it applies.
is_cxx=""
[[ $kind != nvcc && $compiler != *++ ]] || is_cxx=yes
[[ -z ${IN_COMPILER_WRAPPER:-} ]] || is_cxx="" mode=compile
for flag in ${EXTRA_FLAGS:-}; do
  case $flag in
    -l*) [[ $mode != link ]] || arguments+=("$flag") ;;
    -std=*++*) [[ -z $is_cxx ]] || arguments+=("$flag") ;;
    --include=*) [[ -z $is_cxx ]] || arguments+=(-include "${flag#*=}") ;;
    *) [[ $kind == nvcc ]] || arguments+=("$flag") ;;
  esac
done

# Debug information names the working folder, which ccache does not count.
[[ $kind == nvcc || $PWD != *-cpython-3* ]] || arguments+=("-fdebug-prefix-map=$PWD=$(without_python "$PWD")")

# nvcc is calling its host compiler, and has been through all of the rest.
[[ -z ${IN_COMPILER_WRAPPER:-} ]] || exec "$compiler" "${arguments[@]}"
export IN_COMPILER_WRAPPER=1

# Not every build system passes on the flags that lead to the host environment.
arguments+=(-isystem "$PREFIX/include")
[[ $kind != host || -z ${CUDA_HOME:-} ]] || arguments+=(-isystem "$CUDA_HOME/include")
if [[ $mode == link ]]; then
  arguments+=("-L$PREFIX/lib")
  [[ -z ${CUDA_HOME:-} ]] || arguments+=("-L$CUDA_HOME/lib" "-L$CUDA_HOME/lib/stubs")
  [[ " ${arguments[*]}" != *" -l"* ]] || arguments+=(-Xlinker "-rpath-link=$PREFIX/lib")
  # Meson and some Makefiles give nvcc conda's LDFLAGS, which are gcc's.
  [[ $kind != nvcc || " ${arguments[*]}" != *" -Wl,"* ]] || arguments+=(-forward-unknown-to-host-compiler)
fi
if [[ -n ${ROCM_SDK:-} ]]; then
  arguments+=(-isystem "$rocm/include")
  if [[ $mode == link ]]; then
    # Its libraries may need a newer glibc than the sysroot's, and more of the machine than a build sees.
    arguments+=("-L$rocm/lib" -Wl,--allow-shlib-undefined)
    [[ -z ${SDK_RUN_PATH:-} ]] || arguments+=("-Wl,-rpath,$SDK_RUN_PATH")
  fi
  if [[ $kind == clang ]]; then
    # Left to itself, its clang would take the machine's C and C++ libraries, and its own linker.
    gcc_folder=("$BUILD_PREFIX/lib/gcc/$HOST"/*)
    arguments+=("--sysroot=$CONDA_BUILD_SYSROOT" "--gcc-install-dir=${gcc_folder[0]}")
    [[ " ${arguments[*]}" =~ \ -(fuse-ld|flto) ]] || arguments+=(-fuse-ld=bfd "--ld-path=$BUILD_PREFIX/bin/$HOST-ld")
  fi
fi
[[ $kind != clang ]] || arguments+=(-Qunused-arguments)
# For -isystem, gcc would follow the links again.
[[ -z $is_linked || $kind != host ]] || arguments+=(-fno-canonical-system-headers)
[[ -z $is_linked || $kind != nvcc ]] || arguments+=(-Xcompiler=-fno-canonical-system-headers)
if [[ -n $is_hip ]]; then
  arguments+=(--rocm-path="$rocm")
  # clang looks for the device libraries in amdgcn/. ROCm 6's conda packages and AMD's wheels have them elsewhere.
  for folder in "$rocm"/lib/{,llvm/}amdgcn/bitcode; do
    [[ -d $rocm/amdgcn || ! -d $folder ]] || arguments+=(--rocm-device-lib-path="$folder")
  done
fi

# GPU compilers name symbols after paths and process ids. Two builds are equal only if those are fixed.
if [[ -n $is_hip || $kind == nvcc ]] && ((${#sources[@]})); then
  seed="$(without_python "$PWD") ${sources[*]} $(without_python "$output")"
  seed=$(cksum <<<"${seed//"$SRC_DIR"/}" | cut -d' ' -f1)
  maps=("-fmacro-prefix-map=$SRC_DIR/=" "-fmacro-prefix-map=$PREFIX/=" "-fmacro-prefix-map=$BUILD_PREFIX/=")
  if [[ -n $is_hip ]]; then
    arguments+=("${maps[@]}")
    ((${#sources[@]} > 1)) || arguments+=("-cuid=$seed")
  elif [[ -n ${NVCC_TAKES_A_SEED:-} ]]; then
    arguments+=("${maps[@]/#/-Xcompiler=}" "--frandom-seed=$seed")
    ((${#sources[@]} > 1)) || arguments+=(-X{cudafe,cicc}="--orig_src_path_name=$seed")
    if [[ $mode != link ]]; then
      arguments+=(--objdir-as-tempdir)
    elif [[ -z $(printf '%s\n' "${sources[@]##*/}" | sed 's/[.][^.]*$//' | sort | uniq -d) ]]; then
      mkdir -p "$BUILD_PREFIX/nvcc-$seed"
      arguments+=(--keep "--keep-dir=$BUILD_PREFIX/nvcc-$seed")
    fi
  fi
fi

# `nvcc -E` shows ccache only one architecture's code. gpuforge gives it a command that shows all of it.
[[ $kind != nvcc || -n ${CCACHE_PREFIX_CPP:-} ]] || CCACHE_DIR=""

# Prints the variant's architectures from $1 up, and those in $asked that the variant's GPUs would prefer.
# Below its oldest architecture a file may well compile, but to kernels that do nothing.
architectures_from() {
  local oldest=$1 architecture number named ptx="" chosen=()
  for architecture in ${CUDA_ARCHS//;/ }; do
    number=${architecture%%[!0-9]*}
    if ((number >= oldest)); then
      chosen+=("$architecture")
    elif [[ $architecture != *-real ]]; then
      ptx=lost
    fi
    [[ $architecture != *-virtual && -z ${ONLY_THESE_GPUS:-} ]] || continue
    for named in $numbers; do
      ((named >= oldest && named > number && named / 10 == number / 10)) || continue
      [[ ";$CUDA_ARCHS;" =~ \;$named[af]?(-real)?\; ]] || chosen+=("$named-real")
    done
  done
  ((${#chosen[@]})) || return 0
  # The variant's PTX moves up with the rest.
  [[ -z $ptx ]] || chosen[-1]=${chosen[-1]%-real}
  printf '%s\n' "${chosen[@]}" | sort -V | uniq
}

# Prints an AMD target's place among the others, whatever its features. gfx10-3-generic counts as gfx1030.
gfx_number() {
  if [[ $1 =~ ^gfx([0-9]+)(-([0-9]))?-generic ]]; then
    echo $((16#${BASH_REMATCH[1]}${BASH_REMATCH[3]:-0}0))
  elif [[ $1 =~ ^gfx([0-9a-f]+) ]]; then
    echo $((16#${BASH_REMATCH[1]}))
  fi
}

# Prints the AMD targets for a file that names some, such as `native` or none. The GPUs before gfx10 are one
# line and the rest another. In each line that the file names, it gets the variant's from its oldest up.
gfx_targets() {
  local target number line oldest=() named=() chosen=()
  for target; do
    number=$(gfx_number "$target")
    [[ -n $number ]] || continue
    named+=("$target") line=$((number >= 0x1000))
    ((${oldest[line]:-number + 1} <= number)) || oldest[line]=$number
  done
  for target in ${ROCM_ARCHS//;/ }; do
    number=$(gfx_number "$target") line=$((number >= 0x1000))
    ((${#named[@]} && ${oldest[line]:-number + 1} > number)) || chosen+=("$target")
  done
  ((${#chosen[@]})) || chosen=("${named[@]}")
  ((${#chosen[@]} == 0)) || printf '%s\n' "${chosen[@]}"
}

# The architectures to compile for. With none, the project's own stand.
architectures=()
if [[ -n $is_hip ]]; then
  mapfile -t architectures < <(gfx_targets ${own_gfx//[,;]/ })
elif [[ $kind == nvcc ]]; then
  IFS=';' read -ra architectures <<<"$CUDA_ARCHS"
  # Code that is made from compute_100f is for that family alone, even where it is called sm_100.
  asked=$(sed -E 's/(compute_[0-9]+([af]),code=[^ ]*sm_[0-9]+)\b/\1\2/g' <<<"${own_targets[*]}" |
    grep -oE '(sm|compute|lto)_[0-9]+[af]?')
  if [[ $mode == single ]]; then
    # PTX and cubin files hold one architecture.
    [[ -n $asked ]] || own_targets=("-arch=sm_${architectures[0]%-*}")
    architectures=()
  elif [[ $asked == *lto_* || " ${arguments[*]} " == *" -dlto "* ]]; then
    architectures=()
  elif [[ -n $asked ]] && ! grep -q '[0-9]$' <<<"$asked"; then
    # The file is only for targets such as 90a, whose instructions no other GPU has.
    architectures=()
  else
    numbers=$(grep -oE '[0-9]+' <<<"$asked" | sort -nu)
    oldest=${numbers%%$'\n'*}
    # A device link can serve only the GPUs that all of its objects do, so each object's numbers are kept.
    kept=${BUILD_PREFIX:-}/nvcc-architectures
    if [[ $mode == link ]]; then
      for object in "${objects[@]}"; do
        [[ -f $kept$(realpath -m "$object") ]] || continue
        its_numbers=$(<"$kept$(realpath -m "$object")")
        ((${its_numbers%%$'\n'*} <= oldest)) || oldest=${its_numbers%%$'\n'*}
        numbers+=" $its_numbers"
      done
    elif [[ -n $numbers && " ${arguments[*]} " =~ \ (-dc|--device-c|(-rdc|--relocatable-device-code)[=\ ]true)\  ]]; then
      object=${sources[0]##*/}
      object=$kept$(realpath -m "${output:-${object%.*}.o}")
      mkdir -p "${object%/*}" && echo "$numbers" >"$object"
    fi
    mapfile -t architectures < <(architectures_from "${oldest:-0}")
  fi
fi

compile() {
  local flags=() architecture number specific
  for architecture; do
    number=${architecture%-*}
    if [[ -n $is_hip ]]; then
      flags+=("--offload-arch=$architecture")
      continue
    fi
    # Where the project asks for 90a among others, that takes the place of 90.
    specific=$(grep -oE -m1 "_${number}[af]$" <<<"$asked") || specific=_$number
    [[ $architecture == *-virtual ]] || flags+=("-gencode=arch=compute$specific,code=sm$specific")
    [[ $architecture == *-real ]] || flags+=("-gencode=arch=compute_$number,code=compute_$number")
  done
  (($#)) || flags=("${own_targets[@]}")
  ${CCACHE_DIR:+ccache} "$compiler" "${flags[@]}" "${arguments[@]}"
}

compile "${architectures[@]}" && exit
status=$?

# The compiler does not say whether the architecture was the trouble, so try each one alone. What that gives
# must not be left where make would take it for the finished file.
((${#architectures[@]} > 1)) || exit $status
scrap=$(mktemp)
trap 'rm -f "$scrap"' EXIT
arguments+=(-o "$scrap") CCACHE_DIR=""
# CUDA's features come and go in order, so if the newest and the oldest both fail, all do.
if [[ $kind == nvcc ]]; then
  compile "${architectures[-1]}" &>/dev/null || compile "${architectures[0]}" &>/dev/null || exit $status
fi
refused=()
for architecture in "${architectures[@]}"; do
  compile "$architecture" &>/dev/null || refused+=("${architecture%-*}")
done
if ((${#refused[@]} && ${#refused[@]} < ${#architectures[@]})); then
  echo "note: this file compiles for the variant's other architectures, but not for ${refused[*]}" >&2
fi
exit $status
