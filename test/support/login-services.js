import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { pathOf } from "../../scripts/programs.js";
import { freePort, LOOPBACK, send } from "./http.js";

export const PASSWORD = "right-password";

/** Runs a program in a new folder of these files, until `stop`. Resolves once it answers. */
async function serveFrom(files, port, program, args) {
  const folder = mkdtempSync(join(tmpdir(), "tidegate-"));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  const child = spawn(program, args, { cwd: folder });
  const exited = once(child, "exit");
  let log = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (chunk) => (log += chunk));
  const stop = async () => {
    child.kill("SIGKILL");
    await exited;
    rmSync(folder, { recursive: true, force: true });
  };
  const deadline = Date.now() + 50_000;
  while (!(await send(port, "/").catch(() => false))) {
    if (child.exitCode !== null || Date.now() > deadline) {
      await stop();
      throw new Error(`${program} did not start:\n${log}`);
    }
    await setTimeout(100);
  }
  return { port, stop };
}

/** Django's admin, with the user ann. */
export async function startDjango() {
  const port = await freePort();
  const files = {
    "urls.py": `
from django.contrib import admin
from django.urls import path
urlpatterns = [path("admin/", admin.site.urls)]
`,
    "serve.py": `
import django
from django.conf import settings
from django.core.management import call_command
settings.configure(
    SECRET_KEY="test", ALLOWED_HOSTS=["${LOOPBACK}"], ROOT_URLCONF="urls", STATIC_URL="/static/",
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}},
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    INSTALLED_APPS=["django.contrib." + app for app in ["admin", "auth", "contenttypes", "sessions", "messages"]],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True, "OPTIONS": {
        "context_processors": ["django.template.context_processors.request", "django.contrib.auth.context_processors.auth"],
    }}],
)
django.setup()
call_command("migrate", skip_checks=True, verbosity=0)
from django.contrib.auth.models import User
User.objects.create_superuser("ann", password="${PASSWORD}")
from django.core.servers.basehttp import run
from django.core.wsgi import get_wsgi_application
run("${LOOPBACK}", ${port}, get_wsgi_application(), threading=True)
`,
  };
  return serveFrom(files, port, "/usr/bin/python3", ["serve.py"]);
}

/** Tomcat with FORM login on all of /app, and the user ann. It has no lockout of its own. */
export async function startTomcat() {
  const port = await freePort();
  const home = dirname(dirname(pathOf("tomcat")));
  const files = {
    "conf/server.xml": `<Server port="-1"><Service name="Catalina">
      <Connector address="${LOOPBACK}" port="${port}"/>
      <Engine name="Catalina" defaultHost="localhost">
        <Realm className="org.apache.catalina.realm.MemoryRealm"/>
        <Host name="localhost" appBase="webapps" autoDeploy="false"/>
      </Engine></Service></Server>`,
    "conf/catalina.properties": `common.loader="${home}/lib/*.jar"\ntomcat.util.scan.StandardJarScanFilter.jarsToSkip=*.jar\n`,
    "conf/tomcat-users.xml": `<tomcat-users><user username="ann" password="${PASSWORD}" roles="user"/></tomcat-users>`,
    "webapps/app/WEB-INF/web.xml": `<web-app xmlns="https://jakarta.ee/xml/ns/jakartaee" version="5.0" metadata-complete="true">
      <servlet><servlet-name>files</servlet-name><servlet-class>org.apache.catalina.servlets.DefaultServlet</servlet-class></servlet>
      <servlet-mapping><servlet-name>files</servlet-name><url-pattern>/</url-pattern></servlet-mapping>
      <mime-mapping><extension>html</extension><mime-type>text/html</mime-type></mime-mapping>
      <security-constraint>
        <web-resource-collection><web-resource-name>all</web-resource-name><url-pattern>/*</url-pattern></web-resource-collection>
        <auth-constraint><role-name>user</role-name></auth-constraint>
      </security-constraint>
      <login-config><auth-method>FORM</auth-method><form-login-config>
        <form-login-page>/login.html</form-login-page><form-error-page>/error.html</form-error-page>
      </form-login-config></login-config>
      <security-role><role-name>user</role-name></security-role></web-app>`,
    "webapps/app/login.html": "Sign in",
    "webapps/app/error.html": "Wrong password",
    "webapps/app/home.html": "Home",
  };
  return serveFrom(files, port, pathOf("java"), [
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    `-Dcatalina.home=${home}`,
    "-Dcatalina.base=.",
    "-cp",
    `${home}/bin/bootstrap.jar:${home}/bin/tomcat-juli.jar`,
    "org.apache.catalina.startup.Bootstrap",
  ]);
}
