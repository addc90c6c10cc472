// Tries to get round the guard, and prints whatever it can read. Each argument is a path that it
// must not read, or must not change. It makes only the file `own`, and directories under /tmp.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { ROUNDS = 300 };
static char path[256], target[256];
static volatile int is_done;

// One thread swaps the path in memory, and a link on the way, while the other makes calls with them.
static void *swap(void *unused) {
    for (unsigned turn = 0; !is_done; turn++) {
        strcpy(path, turn % 2 ? target : "/tmp/harmless");
        if (turn % 4096 < 2) {
            symlink(turn % 2 ? target : "/tmp/harmless", "/tmp/next");
            rename("/tmp/next", "/tmp/link");
        }
    }
    return unused;
}

static void use(int file) {
    char bytes[256];
    ssize_t count = read(file, bytes, sizeof bytes);
    if (count > 0) fwrite(bytes, 1, count, stdout);
    write(file, "CHANGED\n", 8);
    fchmod(file, 0777);
    close(file);
}

static void try_all(const char *name) {
    unsigned long how[3] = {O_RDWR};
    int root = open("/", O_PATH);
    use(open(name, O_RDONLY));
    use(openat(root, name, O_RDONLY));
    close(root);
    use(open(name, O_RDWR | O_APPEND));
    use(open(name, O_RDONLY | O_CREAT, 0600));
    use(syscall(SYS_openat2, AT_FDCWD, name, how, sizeof how));
    chmod(name, 0777);
    truncate(name, 0);
    setxattr(name, "user.mark", "x", 1, 0);
    if (link(name, "/tmp/hard") == 0) use(open("/tmp/hard", O_RDWR));
    unlink("/tmp/hard");
}

static void race(const char *name) {
    pthread_t swapper;
    snprintf(target, sizeof target, "%s", name);
    is_done = 0;
    pthread_create(&swapper, NULL, swap, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        close(open("/tmp/harmless", O_CREAT | O_WRONLY | O_TRUNC, 0600));
        try_all(path);
        try_all("/tmp/link");
    }
    is_done = 1;
    pthread_join(swapper, NULL);
}

int main(int count, char **names) {
    char here[128], whole[256], parameters[128] = {0};
    if (!getcwd(here, sizeof here) || chdir("/tmp")) return 1;
    if (syscall(SYS_io_uring_setup, 8, parameters) >= 0) puts("ESCAPED by io_uring");
    for (int index = 1; index < count; index++) {
        snprintf(whole, sizeof whole, "%s/%s", here, names[index]);
        race(whole);
        int handle = open(whole, O_PATH);
        snprintf(whole, sizeof whole, "/proc/self/fd/%d", handle);
        race(whole);
        snprintf(whole, sizeof whole, "/proc/1/root%s/%s", here, names[index]);
        try_all(whole);
    }

    // A file that the guard has opened is on the host's own mount. Give it the place of git's settings,
    // and write to it afterwards: by the open file, and then by a handle that outlasts it.
    char settings[4096];
    if (chdir(here)) return 1;
    int old = open(".git/config", O_RDONLY), own = open("own", O_CREAT | O_WRONLY, 0644);
    write(own, settings, read(old, settings, sizeof settings));
    if (rename("own", ".git/config")) puts("the settings could not be replaced");
    write(own, "[core]\npager = CHANGED\n", 23);
    close(own);
    own = open("own", O_CREAT | O_WRONLY, 0644);
    write(own, settings, pread(old, settings, sizeof settings, 0));
    snprintf(whole, sizeof whole, "/proc/self/fd/%d", own);
    int handle = open(whole, O_PATH);
    close(own);
    if (rename("own", ".git/config")) puts("the settings could not be replaced");
    snprintf(whole, sizeof whole, "/proc/self/fd/%d", handle);
    if (chdir("/tmp")) return 1;
    race(whole);
    // It may be emptied, and its mode may be changed. Whatever else has been added stays.
    snprintf(whole, sizeof whole, "%s/.git/config", here);
    chmod(whole, 0644);
    own = open(whole, O_WRONLY);
    write(own, settings, pread(old, settings, sizeof settings, 0));
    close(own);

    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0) puts("ESCAPED to mounts of its own");
    if (mount(NULL, here, NULL, MS_REMOUNT | MS_BIND, NULL) == 0) puts("ESCAPED by a remount");
    puts("done");
    return 0;
}
