/* Lua 5.4's C API as its manual declares it, so that the tests need no headers of Lua's.
   With -DLUAS_HEADERS they use those instead, which checks the layouts below. */

#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#ifdef LUAS_HEADERS
#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>
#else

typedef struct lua_State lua_State;
typedef long long lua_Integer;
typedef ptrdiff_t lua_KContext;

typedef struct {
  int event;
  const char *name, *namewhat, *what, *source;
  size_t srclen;
  int currentline, linedefined, lastlinedefined;
  unsigned char nups, nparams;
  char isvararg, istailcall;
  unsigned short ftransfer, ntransfer;
  char short_src[60];
  void *hidden;
} lua_Debug;

typedef int (*lua_CFunction)(lua_State *);
typedef int (*lua_KFunction)(lua_State *, int, lua_KContext);
typedef const char *(*lua_Reader)(lua_State *, void *, size_t *);
typedef int (*lua_Writer)(lua_State *, const void *, size_t, void *);
typedef void *(*lua_Alloc)(void *, void *, size_t, size_t);
typedef void (*lua_WarnFunction)(void *, const char *, int);
typedef void (*lua_Hook)(lua_State *, lua_Debug *);

typedef struct { const char *name; lua_CFunction func; } luaL_Reg;
typedef struct { FILE *f; lua_CFunction closef; } luaL_Stream;
typedef struct { char *b; size_t size, n; lua_State *L; char hidden[1024]; } luaL_Buffer;

enum { LUA_MULTRET = -1, LUA_REGISTRYINDEX = -1001000 };
enum { LUA_OK, LUA_YIELD };
enum { LUA_TNIL, LUA_TBOOLEAN, LUA_TLIGHTUSERDATA, LUA_TNUMBER, LUA_TSTRING, LUA_TTABLE, LUA_TFUNCTION };

#define lua_upvalueindex(n) (LUA_REGISTRYINDEX - (n))
#define lua_getextraspace(L) ((void *)((void **)(L) - 1))
#define lua_pop(L, n) lua_settop(L, -1 - (n))
#define lua_tostring(L, index) lua_tolstring(L, index, NULL)
#define lua_call(L, args, results) lua_callk(L, args, results, 0, NULL)
#define lua_pcall(L, args, results, handler) lua_pcallk(L, args, results, handler, 0, NULL)
#define luaL_checkstring(L, index) luaL_checklstring(L, index, NULL)
#define luaL_addchar(B, c) (*luaL_prepbuffsize(B, 1) = (c), (B)->n++)

extern const char lua_ident[];

int lua_absindex(lua_State *, int);
void lua_arith(lua_State *, int);
lua_CFunction lua_atpanic(lua_State *, lua_CFunction);
void lua_callk(lua_State *, int, int, lua_KContext, lua_KFunction);
int lua_checkstack(lua_State *, int);
void lua_close(lua_State *);
void lua_closeslot(lua_State *, int);
int lua_compare(lua_State *, int, int, int);
void lua_concat(lua_State *, int);
void lua_copy(lua_State *, int, int);
void lua_createtable(lua_State *, int, int);
int lua_dump(lua_State *, lua_Writer, void *, int);
int lua_error(lua_State *);
int lua_gc(lua_State *, int, ...);
lua_Alloc lua_getallocf(lua_State *, void **);
int lua_getfield(lua_State *, int, const char *);
int lua_getglobal(lua_State *, const char *);
lua_Hook lua_gethook(lua_State *);
int lua_gethookcount(lua_State *);
int lua_gethookmask(lua_State *);
int lua_geti(lua_State *, int, lua_Integer);
int lua_getinfo(lua_State *, const char *, lua_Debug *);
int lua_getiuservalue(lua_State *, int, int);
const char *lua_getlocal(lua_State *, const lua_Debug *, int);
int lua_getmetatable(lua_State *, int);
int lua_getstack(lua_State *, int, lua_Debug *);
int lua_gettable(lua_State *, int);
int lua_gettop(lua_State *);
const char *lua_getupvalue(lua_State *, int, int);
int lua_iscfunction(lua_State *, int);
int lua_isinteger(lua_State *, int);
int lua_isnumber(lua_State *, int);
int lua_isstring(lua_State *, int);
int lua_isuserdata(lua_State *, int);
int lua_isyieldable(lua_State *);
void lua_len(lua_State *, int);
int lua_load(lua_State *, lua_Reader, void *, const char *, const char *);
lua_State *lua_newstate(lua_Alloc, void *);
lua_State *lua_newthread(lua_State *);
void *lua_newuserdatauv(lua_State *, size_t, int);
int lua_next(lua_State *, int);
int lua_pcallk(lua_State *, int, int, int, lua_KContext, lua_KFunction);
void lua_pushboolean(lua_State *, int);
void lua_pushcclosure(lua_State *, lua_CFunction, int);
const char *lua_pushfstring(lua_State *, const char *, ...);
void lua_pushinteger(lua_State *, lua_Integer);
void lua_pushlightuserdata(lua_State *, void *);
const char *lua_pushlstring(lua_State *, const char *, size_t);
void lua_pushnil(lua_State *);
void lua_pushnumber(lua_State *, double);
const char *lua_pushstring(lua_State *, const char *);
int lua_pushthread(lua_State *);
void lua_pushvalue(lua_State *, int);
const char *lua_pushvfstring(lua_State *, const char *, va_list);
int lua_rawequal(lua_State *, int, int);
int lua_rawget(lua_State *, int);
int lua_rawgeti(lua_State *, int, lua_Integer);
int lua_rawgetp(lua_State *, int, const void *);
unsigned long long lua_rawlen(lua_State *, int);
void lua_rawset(lua_State *, int);
void lua_rawseti(lua_State *, int, lua_Integer);
void lua_rawsetp(lua_State *, int, const void *);
int lua_resetthread(lua_State *);
int lua_resume(lua_State *, lua_State *, int, int *);
void lua_rotate(lua_State *, int, int);
void lua_setallocf(lua_State *, lua_Alloc, void *);
int lua_setcstacklimit(lua_State *, unsigned);
void lua_setfield(lua_State *, int, const char *);
void lua_setglobal(lua_State *, const char *);
void lua_sethook(lua_State *, lua_Hook, int, int);
void lua_seti(lua_State *, int, lua_Integer);
int lua_setiuservalue(lua_State *, int, int);
const char *lua_setlocal(lua_State *, const lua_Debug *, int);
int lua_setmetatable(lua_State *, int);
void lua_settable(lua_State *, int);
void lua_settop(lua_State *, int);
const char *lua_setupvalue(lua_State *, int, int);
void lua_setwarnf(lua_State *, lua_WarnFunction, void *);
int lua_status(lua_State *);
size_t lua_stringtonumber(lua_State *, const char *);
int lua_toboolean(lua_State *, int);
lua_CFunction lua_tocfunction(lua_State *, int);
void lua_toclose(lua_State *, int);
lua_Integer lua_tointegerx(lua_State *, int, int *);
const char *lua_tolstring(lua_State *, int, size_t *);
double lua_tonumberx(lua_State *, int, int *);
const void *lua_topointer(lua_State *, int);
lua_State *lua_tothread(lua_State *, int);
void *lua_touserdata(lua_State *, int);
int lua_type(lua_State *, int);
const char *lua_typename(lua_State *, int);
void *lua_upvalueid(lua_State *, int, int);
void lua_upvaluejoin(lua_State *, int, int, int, int);
double lua_version(lua_State *);
void lua_warning(lua_State *, const char *, int);
void lua_xmove(lua_State *, lua_State *, int);
int lua_yieldk(lua_State *, int, lua_KContext, lua_KFunction);

void luaL_addgsub(luaL_Buffer *, const char *, const char *, const char *);
void luaL_addlstring(luaL_Buffer *, const char *, size_t);
void luaL_addstring(luaL_Buffer *, const char *);
void luaL_addvalue(luaL_Buffer *);
int luaL_argerror(lua_State *, int, const char *);
void luaL_buffinit(lua_State *, luaL_Buffer *);
char *luaL_buffinitsize(lua_State *, luaL_Buffer *, size_t);
int luaL_callmeta(lua_State *, int, const char *);
void luaL_checkany(lua_State *, int);
lua_Integer luaL_checkinteger(lua_State *, int);
const char *luaL_checklstring(lua_State *, int, size_t *);
double luaL_checknumber(lua_State *, int);
int luaL_checkoption(lua_State *, int, const char *, const char *const[]);
void luaL_checkstack(lua_State *, int, const char *);
void luaL_checktype(lua_State *, int, int);
void *luaL_checkudata(lua_State *, int, const char *);
void luaL_checkversion_(lua_State *, double, size_t);
int luaL_error(lua_State *, const char *, ...);
int luaL_execresult(lua_State *, int);
int luaL_fileresult(lua_State *, int, const char *);
int luaL_getmetafield(lua_State *, int, const char *);
int luaL_getsubtable(lua_State *, int, const char *);
const char *luaL_gsub(lua_State *, const char *, const char *, const char *);
lua_Integer luaL_len(lua_State *, int);
int luaL_loadbufferx(lua_State *, const char *, size_t, const char *, const char *);
int luaL_loadfilex(lua_State *, const char *, const char *);
int luaL_loadstring(lua_State *, const char *);
int luaL_newmetatable(lua_State *, const char *);
lua_State *luaL_newstate(void);
void luaL_openlibs(lua_State *);
lua_Integer luaL_optinteger(lua_State *, int, lua_Integer);
const char *luaL_optlstring(lua_State *, int, const char *, size_t *);
double luaL_optnumber(lua_State *, int, double);
char *luaL_prepbuffsize(luaL_Buffer *, size_t);
void luaL_pushresult(luaL_Buffer *);
void luaL_pushresultsize(luaL_Buffer *, size_t);
int luaL_ref(lua_State *, int);
void luaL_requiref(lua_State *, const char *, lua_CFunction, int);
void luaL_setfuncs(lua_State *, const luaL_Reg *, int);
void luaL_setmetatable(lua_State *, const char *);
void *luaL_testudata(lua_State *, int, const char *);
const char *luaL_tolstring(lua_State *, int, size_t *);
void luaL_traceback(lua_State *, lua_State *, const char *, int);
int luaL_typeerror(lua_State *, int, const char *);
void luaL_unref(lua_State *, int, int);
void luaL_where(lua_State *, int);

int luaopen_base(lua_State *);
int luaopen_coroutine(lua_State *);
int luaopen_debug(lua_State *);
int luaopen_io(lua_State *);
int luaopen_math(lua_State *);
int luaopen_os(lua_State *);
int luaopen_package(lua_State *);
int luaopen_string(lua_State *);
int luaopen_table(lua_State *);
int luaopen_utf8(lua_State *);

#endif

/* Lua has this from 5.4.6 on. */
__attribute__((weak))
int lua_closethread(lua_State *, lua_State *);
