<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
    xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.ep4j</groupId>
    <artifactId>ep4j</artifactId>
    <version>0.1.0-SNAPSHOT</version>
  </parent>
  <artifactId>ep-backend-nvlink</artifactId>
  <description>Peer memory: ranks that load and store each other's windows</description>

  <dependencies>
    <dependency>
      <groupId>io.ep4j</groupId>
      <artifactId>ep-core</artifactId>
    </dependency>
  </dependencies>
</project>
