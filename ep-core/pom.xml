<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
    xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.ep4j</groupId>
    <artifactId>ep4j</artifactId>
    <version>0.1.0-SNAPSHOT</version>
  </parent>
  <artifactId>ep-core</artifactId>
  <description>The engine: rendezvous, preflight, planner, protocols and fault detection</description>

  <dependencies>
    <dependency>
      <groupId>io.ep4j</groupId>
      <artifactId>ep-api</artifactId>
    </dependency>
    <dependency>
      <groupId>com.google.inject</groupId>
      <artifactId>guice</artifactId>
    </dependency>
    <!-- For Guice, whose own choice of Guava makes Java 24 and later warn of sun.misc.Unsafe. -->
    <dependency>
      <groupId>com.google.guava</groupId>
      <artifactId>guava</artifactId>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-api</artifactId>
    </dependency>
    <dependency>
      <groupId>org.bytedeco</groupId>
      <artifactId>javacpp</artifactId>
      <optional>true</optional>
    </dependency>
  </dependencies>
</project>
