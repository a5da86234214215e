# Gives the bed, and each of its nodes, cgroups of their own.

has_cgroup_v2_only() { ! grep -qv '^0::' /proc/self/cgroup; }

# make_cgroups makes a cgroup named $1 in each hierarchy, and prints their folders.
make_cgroups() {
  # Version 2 gives no controllers to the children of a cgroup that has processes, such as the caller's.
  if has_cgroup_v2_only; then
    mkdir "/sys/fs/cgroup/$1"
    echo "/sys/fs/cgroup/$1"
    return
  fi
  # Below the caller's own, the caller's limits hold.
  while IFS=: read -r _ name path; do
    name=${name#name=}
    dir=/sys/fs/cgroup/${name:-unified}${path%/}/$1
    mkdir "$dir"
    echo "$dir"
    if [ "$name" = cpuset ]; then
      cat "$dir/../cpuset.cpus" >"$dir/cpuset.cpus"
      cat "$dir/../cpuset.mems" >"$dir/cpuset.mems"
    fi
  done </proc/self/cgroup
}

# in_cgroups runs a command in a new cgroup namespace, whose top is the cgroups that the file $1 lists.
in_cgroups() {
  while read -r dir; do echo $$ >"$dir/cgroup.procs"; done <"$1"
  exec unshare --cgroup "$SELF" below_cgroups "$@"
}

# below_cgroups leaves the top empty, as version 2 needs it to be.
below_cgroups() {
  if has_cgroup_v2_only; then
    mkdir "$(<"$1")/init"
    echo $$ >"$(<"$1")/init/cgroup.procs"
  fi
  exec "${@:2}"
}

remove_cgroups() {
  while read -r dir; do await find "$dir" -depth -type d -delete; done <"$1"
}

# mount_sys mounts /sys as the present namespaces see it.
mount_sys() {
  umount -R /sys
  mount -t sysfs -o ro sysfs /sys
  if has_cgroup_v2_only; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    for controller in $(</sys/fs/cgroup/cgroup.controllers); do
      echo "+$controller" >/sys/fs/cgroup/cgroup.subtree_control
    done
    return
  fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    name=${controllers#name=}
    dir=/sys/fs/cgroup/${name:-unified}
    mkdir "$dir"
    case $controllers in
    '') mount -t cgroup2 cgroup2 "$dir" ;;
    name=*) mount -t cgroup -o "none,$controllers" cgroup "$dir" ;;
    *) mount -t cgroup -o "$controllers" cgroup "$dir" ;;
    esac
  done </proc/self/cgroup
}

