#!/usr/bin/perl
use v5.26;
use warnings;

use Digest::MD5 qw(md5_hex);
use File::Temp  qw(tempdir);
use FindBin;
use lib "$FindBin::Bin/../../node/lib";
use Test::More;

use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Node::Feed::Requests;
use MasterHA::Node::Log::Event qw(:all);
use MasterHA::Node::PrivateDir qw(write_atomically);

my $top   = tempdir( CLEANUP => 1 );
my $place = { workdir => "$top/new/work", name => 'app-3306' };
my $dir   = "$top/new/work/masterha-app-3306";

sub Upload::read_data { my ($chunks) = @_; return shift @$chunks }

sub request {
    my ( $name, %arguments ) = @_;
    my $upload = bless delete $arguments{upload} // [], 'Upload';
    return eval { MasterHA::Node::Feed::Requests->can($name)->( { place => $place, %arguments }, $upload ) } // $@;
}

sub names_in {
    my ($path) = @_;
    return [ map { s{.*/}{}r } glob "$path/*" ];
}

sub slurp {
    my ($path) = @_;
    open my $fh, '<:raw', $path or return q{};
    return do { local $/ = undef; <$fh> };
}

# Stores a piece with one statement for each text, and returns the positions around them.
sub store_statements {
    my (@texts) = @_;
    my %common  = ( server_id => 1, checksums => 1, time => 1 );
    my $lengths = pack 'x14 C x23', 95;
    my $format  = build_event(
        %common,
        type => FORMAT_DESCRIPTION_EVENT,
        body => pack 'v Z50 V C a* C',
        4, '5.7.20', 0, 19, $lengths, 1
    );
    my @at    = { file => 'bin.000001', pos => 1000 };
    my $piece = MAGIC . $format . rotate_event( $at[0], 1, 1 ) . $format;
    for my $text (@texts) {
        my $pos = $at[-1]{pos};
        for ( [ ANONYMOUS_GTID_EVENT, "\0" x 42 ], [ QUERY_EVENT, "\0" x 14 . $text ] ) {
            my ( $type, $body ) = @$_;
            $piece .= build_event( %common, type => $type, body => $body, end_log_pos => $pos += 23 + length $body );
        }
        push @at, { file => 'bin.000001', pos => $pos };
    }
    request( store => name => 'p', md5 => md5_hex($piece), upload => [$piece] );
    return @at;
}

subtest 'a place' => sub {
    my $check = request( check_place => mysql_port => 0 );
    cmp_ok $check->{free_bytes}, '>', 0, 'has room';
    is_deeply [ @$check{qw(feeder why)} ], [ 0, 'nothing listens on port 0 in this network namespace' ],
        'but no mysqld';
    is_deeply [ map { request($_) } qw(feed_status apply_status clear_place) ],
        [ { running => 0, connections => 0 }, { state => 'none' }, {} ], 'and nothing going on';
    is_deeply names_in($top), [], 'asking has left nothing behind';

    like request( store => name => 'a', md5 => md5_hex('one'), upload => ['two'] ), qr/damaged/,
        'a wrong md5 is refused';
    is_deeply names_in($dir), [], 'and leaves no part';
    is_deeply request( store => name => 'a', md5 => md5_hex('one'), upload => [qw(o ne)] ), { bytes => 3 },
        'a right one';
    like request( store => name => '../a', md5 => 'x' ), qr/cannot be part of a file name/, 'a name is no path';

    my %order = ( flavor => 'mysql', mysql_port => 0, map { $_ => { file => 'bin.000001', pos => 4 } } qw(from to) );
    like request( feed => %order, pieces => ['b'] ), qr/no piece 'b' is stored/, 'a missing piece is not fed';
    like request( feed => %order, pieces => ['a'] ), qr/piece[.]a/,              'nor one that is no log';

    write_atomically( "$dir/notes", q{} );
    request('clear_place');
    is_deeply names_in($dir), ['notes'], 'clearing removes only what we made';

    symlink $dir, "$top/masterha-planted" or die $!;
    like request( $_, place => { workdir => $top, name => 'planted' } ), qr/symbolic link/, "$_ follows no link"
        for qw(feed_status apply_status clear_place);
};

subtest 'the fallback, when its own process is killed' => sub {
    my $prologue = qq{#!/bin/sh\ncase "\$*" in *--help*) echo 'x Ver 8.0';; *--execute*) echo 99999;; *)};
    write_atomically( "$top/mysqlbinlog", "$prologue exec cat;; esac\n", oct 755 );
    write_atomically( "$top/mysql",       <<~"END",                      oct 755 );
        $prologue cat >> $top/ran; echo \$PPID >> $top/parents
            for i in \$(seq 3000); do [ -e $top/go ] && break; sleep 0.01; done;; esac
        END
    my @at    = store_statements( map { "CREATE TABLE $_ (i INT)" } qw(one two three) );
    my %order = ( pieces => ['p'], flavor => 'mysql', host => 'db', port => 1, user => 'u', client_bindir => $top );
    my $apply = sub { request( apply => %order, from => $at[ $_[0] ], to => $at[ $_[1] ] ) };
    my $state = sub { request('apply_status')->{state} };

    is_deeply $apply->( 0, 1 ), {}, 'starts';
    my ($parent) = wait_until( 20, sub { slurp("$top/parents") } ) =~ /(\d+)/;
    kill KILL => $parent;
    wait_until( 20, sub { slurp("/proc/$parent/stat") !~ /\) [^Z] / } );
    is $state->(), 'running', 'counts as running while mysql is';
    like $apply->( 1, 2 ),       qr/still running/, 'so nothing else may start';
    like request('clear_place'), qr/still running/, 'and its record stays';

    write_atomically( "$top/go", q{} );
    wait_until( 20, sub { $state->() ne 'running' } );
    is_deeply $apply->( 0, 1 ), {}, 'a repeat is taken';
    like request('apply_status')->{error}, qr/died unfinished/, 'and learns what happened';
    like $apply->( 0, 2 ),                 qr/twice/,           'an overlap is refused';

    for my $to ( 2, 3 ) {
        $apply->( 1, $to );
        wait_until( 20, sub { $state->() ne 'running' } );
        is $state->(), 'done', "what follows is applied, to statement $to";
    }
    is_deeply [ slurp("$top/ran") =~ /CREATE TABLE (\w+)/g ], [qw(one two three)], 'each statement went out once';
};

done_testing;
