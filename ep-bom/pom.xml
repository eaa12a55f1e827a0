<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
    xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <!-- It has no parent, so that importing it fixes no other library's version. -->
  <groupId>io.ep4j</groupId>
  <artifactId>ep-bom</artifactId>
  <version>0.1.0-SNAPSHOT</version>
  <packaging>pom</packaging>
  <description>One version for all of ep4j's jars, which work only with each other</description>

  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>io.ep4j</groupId>
        <artifactId>ep-api</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>io.ep4j</groupId>
        <artifactId>ep-core</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>io.ep4j</groupId>
        <artifactId>ep-native</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>io.ep4j</groupId>
        <artifactId>ep-backend-nvlink</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>io.ep4j</groupId>
        <artifactId>ep-backend-proxy</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>io.ep4j</groupId>
        <artifactId>ep-backend-rdma-ibgda</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>io.ep4j</groupId>
        <artifactId>ep-cli</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>io.ep4j</groupId>
        <artifactId>ep-c</artifactId>
        <version>${project.version}</version>
      </dependency>
    </dependencies>
  </dependencyManagement>

  <build>
    <pluginManagement>
      <plugins>
        <plugin>
          <artifactId>maven-clean-plugin</artifactId>
          <version>3.5.0</version>
        </plugin>
        <plugin>
          <artifactId>maven-install-plugin</artifactId>
          <version>3.1.4</version>
        </plugin>
        <!-- So that "mvn spotless:apply" at the root passes over this module. -->
        <plugin>
          <groupId>com.diffplug.spotless</groupId>
          <artifactId>spotless-maven-plugin</artifactId>
          <version>3.11.0</version>
        </plugin>
      </plugins>
    </pluginManagement>
  </build>
</project>
