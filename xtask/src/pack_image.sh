# Arguments: `busybox` or `gnu`, and the path of a static BusyBox. It makes NAME.tar.
name=$1 busybox=$2
mkdir -p "$name/bin" "$name/etc" "$name/root" "$name/usr/share"
mkdir -m 1777 "$name/tmp"
printf 'root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/tmp:/bin/sh\n' >"$name/etc/passwd"
echo 'a needle in the system' >"$name/usr/share/words"
cp "$busybox" "$name/bin/busybox"
for applet in $("$busybox" --list); do
  case $applet in busybox | flock | bash) ;; *) ln -s busybox "$name/bin/$applet" ;; esac
done
if [ "$name" = gnu ]; then
  for program in base64 bash cat chmod chown cp dash env find flock git grep head id ls mkdir mv rm rmdir \
    sed setsid sleep sort stat sync tail touch tr wc xargs; do
    path=$(PATH=/usr/bin:/bin which "$program")
    cp --remove-destination "$path" "$name/bin/$program"
    ldd "$path" | grep -o '/[^ ]*' | xargs cp --parents -L -t "$name"
  done
  ln -sf dash "$name/bin/sh"
fi
tar -cf "$name.tar" --owner=0 --group=0 -C "$name" .
rm -r "$name"
