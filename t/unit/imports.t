#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

# Holds the layers apart: imports go one way, and the node knows nothing of the manager.

use File::Find qw(find);
use FindBin;
use lib "$FindBin::Bin/../lib";
use Module::CoreList;
use Test::Files qw(checkout read_file);
use Test::More;

# What each part of the manager may name, besides itself, Class, Error, Json, Trips and the node's library.
my @BASE    = qw(Control Process State Report Decision Server Host Hook Config);
my @MIDDLE  = ( qw(Recovery Routing Fence Cluster), @BASE );
my %MAY_USE = (
    Command => [ qw(Daemon Monitor Operation Check Http), @MIDDLE ],
    Daemon  => [ qw(Monitor Operation Check Http),        @MIDDLE ],
    ( map { $_ => [ 'Check', @MIDDLE ] } qw(Monitor Operation) ),
    Check => \@MIDDLE,
    Fence => [ qw(Routing Cluster), @BASE ],
    ( map { $_ => [ 'Cluster', @BASE ] } qw(Recovery Routing) ),
    Cluster => \@BASE,
    ( map { $_ => [qw(Report State Decision Process)] } qw(Control Http) ),
    Report => [qw(State Decision)],
    State  => [qw(Decision Process)],
    Config => [qw(Hook)],
    map { $_ => [] } qw(Decision Server Host Hook Process Class Error Json Trips),
);

my %IS_PURE = map { $_ => 1 } qw(Exporter List::Util Scalar::Util Socket Types::Standard MasterHA::Class
    MasterHA::Node::Gtid MasterHA::Node::Position);

# Without comments and the manual.
sub code_of ($file) {
    return read_file( checkout($file) ) =~ s/^__END__\n.*//msr =~ s/^=[a-z].*?(?:^=cut|\z)//gmsr =~
        s/(?:^|(?<=\s))#\s.*//gmr;
}

sub files_in (@directories) {
    my ( $top, @files ) = checkout(q{});
    find( { no_chdir => 1, wanted => sub { push @files, substr $_, length $top if -f && m{[.]pm\z|/bin/\w+\z} } },
        map { checkout($_) } @directories );
    BAIL_OUT("no code in @directories") if !@files;
    @files = sort @files;
    return @files;
}

sub imports_of ($file) {
    my $code = code_of($file);
    return $code =~ /(?:^|[{;])\s*(?:use|require)\s+([A-Z][\w:]*)/gm,
        map { /([A-Z][\w:]*)/g } $code =~ /^(?:use parent|use base|extends|with)\s(.*);/gm;
}

# Also all of ours that it names in any other way. A class named in a type check is only received.
sub dependencies_of ($file) {
    my $code = code_of($file) =~ s/(?:\bisa\s*=>|\bisa[(]|InstanceOf\s*\[)\s*(?:'[\w:]+',?\s*)+|^package .*//gmr;
    return imports_of($file), map { s{/}{::}gr } $code =~ m{\b((?:MasterHA|MHA)(?:(?:::|/)[A-Z][a-z]\w*)+|MHA::\w+)}g;
}

sub part_of ($name) {
    return $name =~ m{\A(?:lib/)?MasterHA(?:/|::)(\w+)} ? $1 : q{};
}

# $offences returns what is wrong with one file.
sub none_in ( $files, $name, $offences ) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my @found = map {
        my $file = $_;
        map { "$file: $_" } $offences->($file)
    } @$files;
    return is_deeply( \@found, [], $name ) || diag join "\n", @found;
}

my @manager  = files_in('lib/MasterHA');
my @decision = grep { part_of($_) eq 'Decision' } @manager;
my @node     = files_in(qw(node/lib node/bin));

none_in \@manager, 'the arrows point one way', sub ($file) {
    my $own        = part_of($file);
    my $parts      = $MAY_USE{$own} // return 'its part is not in the table of this test';
    my %is_allowed = map { $_ => 1 } q{}, $own, @$parts, qw(Class Error Json Trips Node);
    return grep { !$is_allowed{ part_of($_) } || /\AMHA::/ } dependencies_of($file);
};

none_in \@manager, "no operation names anything of another's", sub ($file) {
    my ($own) = $file =~ m{/Operation/(\w+)} or return;
    return grep { $_ ne $own } code_of($file) =~ /\bMasterHA::Operation::(Failover|Switchover|Rejoin|Rebuild)\b/g;
};

none_in [ files_in('lib/MasterHA/Recovery') ], 'recovery knows no operation and no journal', sub ($file) {
    return code_of($file) =~ /(Operation::\w+|journal)/gi;
};

none_in \@manager, 'a type names its class, and that class exists', sub ($file) {
    my $code = code_of($file);
    return $code =~ /^use Types::Standard .*\b(Object)\b/m,
        grep { !-f checkout( 'lib/' . s{::}{/}gr . '.pm' ) && part_of($_) ne 'Node' } $code =~ /'(MasterHA::[\w:]+)'/g;
};

none_in [ files_in('bin') ], 'a script only calls its command', sub ($file) {
    return grep { !/\A(?:FindBin|MasterHA::Command::\w+)\z/ } dependencies_of($file);
};

none_in \@decision, 'a decision loads nothing that does I/O', sub ($file) {
    return grep { !$IS_PURE{$_} && part_of($_) ne 'Decision' } dependencies_of($file);
};

none_in \@decision, 'and touches no file, socket, clock or log', sub ($file) {
    my $code  = code_of($file) =~ s/\bq[qw]?[{][^{}]*[}]|'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"//gr;
    my $calls = join '|', qw(open sysopen opendir stat unlink print printf say warn system exec qx fork socket connect
        select sleep time localtime gmtime rand getaddrinfo getnameinfo gethostbyname inet_aton);
    return $code =~ /(?<![\w>\$\@%{])(?<!sub )($calls)\b(?!\s*=>)/g, $code =~ /(->(?:log|connection)\b|\$ENV\b|`)/g;
};

none_in \@manager, 'only Server talks to a database', sub ($file) {
    return if part_of($file) eq 'Server';
    return ( grep { /\ADB[ID]\b/ } imports_of($file) ), code_of($file) =~ /(\bDBI->|->rows[(])/g;
};

none_in [ @manager, @node ], 'only Node::Spawn forks', sub ($file) {
    return $file =~ m{/Node/Spawn[.]pm\z} ? () : code_of($file) =~ /(?<!cannot )\b(fork)\b/g;
};

# Each piece of plumbing: how it is known, and the files that may have it.
my @PLUMBING = (
    [
        'starts a program',
        qr/(\b(?:system|exec)(?: *[({]| +["'\$\@])|\bqx\b|\bopen[23]\b|["'](?:-[|]|[|]-)["']|(?:^|=)[ ]*`)/m,
        qw(Node/Spawn Host/Ssh Hook/Passwords)
    ],
    [ 'quotes for a shell', qr{(s/'/'\\\\''/)}, qw(Node/Shell) ],
    [
        'renames a file',
        qr/\b(rename)[ (]+[\$"]/,
        qw(Node/PrivateDir Node/Rebuild/DataDir Cluster/Mirror/Contents Operation/Rejoin/ErrantTransactions)
    ],
    [
        'parses options',
        qr/(\bGetopt::\w+|(?<!run[(])(?<!\\)[\$\@]ARGV\b)/,
        qw(Command/Options Command/MasterSwitch Node/Command)
    ],
    [ 'writes a log', qr/\b(Log::Dispatch)\b/,                   qw(Report/Log) ],
    [ 'decodes JSON', qr/(JSON\S*->decode[(]|\bdecode_json\b)/i, qw(Json Report/Fields) ],
);
for my $row (@PLUMBING) {
    my ( $job, $pattern, @homes ) = @$row;
    my %is_home = map { $_ => 1 } @homes;
    none_in [ @manager, @node ], "nothing new $job by itself", sub ($file) {
        my $is_home = $is_home{ $file =~ s{.*?MasterHA/(.*)[.]pm\z}{$1}r };
        my @found   = code_of($file) =~ /$pattern/g;
        return !$is_home ? @found : @found ? () : 'it is listed, but does no such thing';
    };
}

none_in \@node, 'the node knows nothing of the manager', sub ($file) {
    return grep { /\A(?:MasterHA|MHA)\b/ && !/\AMasterHA::Node\b/ } dependencies_of($file);
};

none_in \@node, 'and needs only the modules that come with Perl, from 5.26 on', sub ($file) {
    my @others = grep { !/\A(?:MasterHA\b|DBI\z)/ } imports_of($file);
    return grep { !Module::CoreList::is_core( $_, undef, '5.026000' ) || Module::CoreList->removed_from($_) } @others;
};

none_in \@node, 'and DBI only when purge_relay_logs logs in', sub ($file) {
    my @drivers = grep { /\ADB[ID]\b/ } imports_of($file);
    return $file =~ m{/Node/Purge/} && code_of($file) !~ /^use DB[ID]\b/m ? () : @drivers;
};

none_in [ files_in('lib/MHA') ], "the modules for users' hooks start no operation", sub ($file) {
    return grep { part_of($_) =~ /\A(?:Command|Daemon|Monitor|Operation)\z/ } dependencies_of($file);
};

done_testing;
