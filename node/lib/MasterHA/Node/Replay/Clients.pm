package MasterHA::Node::Replay::Clients;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use MasterHA::Node::Replay::Program;

use constant ANSWER_SECONDS => 20;

my %NAMES = (
    mysql   => { mysql => [qw(mysql mariadb)], mysqlbinlog => [qw(mysqlbinlog mariadb-binlog)] },
    mariadb => { mysql => [qw(mariadb mysql)], mysqlbinlog => [qw(mariadb-binlog mysqlbinlog)] },
);

# Finds mysql and mysqlbinlog, and runs them free of option files. Takes { client_bindir, client_libdir, flavor }.
sub new ( $class, $settings ) {
    my $self = bless { $settings->%{qw(client_bindir client_libdir flavor)} }, $class;
    $self->{$_} = $self->_examine($_) for qw(mysql mysqlbinlog);

    # Each make of mysqlbinlog fails on the other's events, or silently drops their GTIDs.
    my ( $path, $flavor ) = $self->{mysqlbinlog}->@{qw(path flavor)};
    die "$path is for $flavor and cannot read the logs of $self->{flavor}; set client_bindir\n"
        if $self->{flavor} && $self->{flavor} ne $flavor;
    return $self;
}

sub version ( $self, $tool ) {
    return $self->{$tool}{version};
}

sub flavor ( $self, $tool ) {
    return $self->{$tool}{flavor};
}

# Those of the options that this build knows.
sub supported ( $self, $tool, @options ) {
    return grep {
        my ($name) = /\A--(?:skip-)?([\w-]+)/;
        $self->{$tool}{help} =~ /^ +(?:-., )?--\Q$name\E\b(?!-)/m
    } @options;
}

# %how: stdin, stdout, password
sub start ( $self, $tool, $arguments, %how ) {
    return $self->_start( $self->{$tool}{path}, $arguments, %how );
}

sub output_of ( $self, $tool, $arguments, %how ) {
    return $self->start( $tool, $arguments, %how )->output(ANSWER_SECONDS);
}

sub _examine ( $self, $tool ) {
    my $names = $NAMES{ $self->{flavor} // 'mysql' }{$tool} // die "'$self->{flavor}' is not a known flavor\n";
    my @dirs  = length $self->{client_bindir} ? $self->{client_bindir} : grep { m{\A/} } split /:/, $ENV{PATH} // q{};
    my @paths;
    for my $name (@$names) {
        push @paths, map { "$_/$name" } @dirs;
    }
    my ($path) = grep { -f && -x } @paths;
    die "neither $names->[0] nor $names->[1] is in " . join( ':', @dirs ) . "; install it or set client_bindir\n"
        if !$path;

    my $help = $self->_start( $path, ['--help'] )->output(ANSWER_SECONDS);
    my ($version) = map { $help =~ /\A.*?\b$_ (\d[\w.-]*)/ } qw(Distrib from Ver);
    die "$path does not tell its version\n" if !$version;
    return { path => $path, version => $version, help => $help, flavor => $help =~ /MariaDB/ ? 'mariadb' : 'mysql' };
}

sub _start ( $self, $path, $arguments, %how ) {
    local %ENV                        = %ENV{ grep { !/\A(?:MYSQL|MARIADB)_/ } keys %ENV };
    local $ENV{MYSQL_TEST_LOGIN_FILE} = '/dev/null/none';        # ~/.mylogin.cnf is read in spite of --no-defaults
    local $ENV{MYSQL_PWD}             = $how{password} // q{};
    local $ENV{LD_LIBRARY_PATH}       = join ':', grep { length } $self->{client_libdir}, $ENV{LD_LIBRARY_PATH};
    return MasterHA::Node::Replay::Program->start( [ $path, '--no-defaults', @$arguments ], %how );
}

1;
