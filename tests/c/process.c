/* What modules such as luaposix and cqueues do to the whole process. */

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api.h"

/* Gives whether this is the child. The parent waits for that, and gives its status too. */
static int split(lua_State *L) {
  int status = 0;
  pid_t child = fork();
  if (child != 0) waitpid(child, &status, 0);
  lua_pushboolean(L, child == 0);
  lua_pushinteger(L, status);
  return 2;
}

/* Blocks a signal, sends it to the process, and gives whether it has then received it. */
static int await_signal(lua_State *L) {
  int received = 0;
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGUSR1);
  sigprocmask(SIG_BLOCK, &set, NULL);
  kill(getpid(), SIGUSR1);
  sigwait(&set, &received);
  lua_pushboolean(L, received == SIGUSR1);
  return 1;
}

int luaopen_process(lua_State *L) {
  static const luaL_Reg functions[] = {{"split", split}, {"await_signal", await_signal}, {NULL, NULL}};
  lua_createtable(L, 0, 2);
  luaL_setfuncs(L, functions, 0);
  return 1;
}
