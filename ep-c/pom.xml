<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
    xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.ep4j</groupId>
    <artifactId>ep4j</artifactId>
    <version>0.1.0-SNAPSHOT</version>
  </parent>
  <artifactId>ep-c</artifactId>
  <description>libep4j.so, the C API, and its Java side</description>

  <dependencies>
    <dependency>
      <groupId>io.ep4j</groupId>
      <artifactId>ep-core</artifactId>
    </dependency>
    <dependency>
      <groupId>io.ep4j</groupId>
      <artifactId>ep-native</artifactId>
    </dependency>
    <dependency>
      <groupId>io.ep4j</groupId>
      <artifactId>ep-backend-nvlink</artifactId>
      <scope>runtime</scope>
    </dependency>
    <dependency>
      <groupId>io.ep4j</groupId>
      <artifactId>ep-backend-proxy</artifactId>
      <scope>runtime</scope>
    </dependency>
    <dependency>
      <groupId>io.ep4j</groupId>
      <artifactId>ep-backend-rdma-ibgda</artifactId>
      <scope>runtime</scope>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <groupId>org.codehaus.mojo</groupId>
        <artifactId>exec-maven-plugin</artifactId>
        <executions>
          <execution>
            <id>native</id>
            <phase>compile</phase>
            <goals>
              <goal>exec</goal>
            </goals>
            <configuration>
              <executable>bash</executable>
              <environmentVariables>
                <JAVA_HOME>${java.home}</JAVA_HOME>
              </environmentVariables>
              <arguments>
                <argument>${project.basedir}/src/main/native/build.sh</argument>
                <argument>${project.build.directory}</argument>
              </arguments>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
