<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
    xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.ep4j</groupId>
    <artifactId>ep4j</artifactId>
    <version>0.1.0-SNAPSHOT</version>
  </parent>
  <artifactId>ep-cli</artifactId>
  <description>The ep command</description>

  <dependencies>
    <dependency>
      <groupId>io.ep4j</groupId>
      <artifactId>ep-core</artifactId>
    </dependency>
    <dependency>
      <groupId>io.ep4j</groupId>
      <artifactId>ep-native</artifactId>
      <scope>runtime</scope>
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
    <dependency>
      <groupId>info.picocli</groupId>
      <artifactId>picocli</artifactId>
    </dependency>
    <dependency>
      <groupId>com.fasterxml.jackson.core</groupId>
      <artifactId>jackson-databind</artifactId>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <scope>runtime</scope>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <configuration>
          <archive>
            <manifest>
              <addDefaultImplementationEntries>true</addDefaultImplementationEntries>
            </manifest>
            <manifestEntries>
              <Automatic-Module-Name>io.ep4j.cli</Automatic-Module-Name>
            </manifestEntries>
          </archive>
        </configuration>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <!-- Gathers the jars that the command depends on in target/lib, for ./ep and tools/bundle. -->
    <profile>
      <id>dist</id>
      <build>
        <plugins>
          <plugin>
            <artifactId>maven-dependency-plugin</artifactId>
            <executions>
              <execution>
                <phase>package</phase>
                <goals>
                  <goal>copy-dependencies</goal>
                </goals>
                <configuration>
                  <includeScope>runtime</includeScope>
                  <outputDirectory>${project.build.directory}/lib</outputDirectory>
                </configuration>
              </execution>
            </executions>
          </plugin>
        </plugins>
      </build>
    </profile>
  </profiles>
</project>
