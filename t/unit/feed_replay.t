#!/usr/bin/perl
use v5.26;
use warnings;

use File::Temp qw(tempdir);
use FindBin;
use lib "$FindBin::Bin/../../node/lib";
use Test::More;

use MasterHA::Node::PrivateDir qw(write_atomically);
use MasterHA::Node::Replay;

# The clients here are scripts that misbehave on demand; t/cluster/feeder.t has the real ones.

alarm 120;

my $dir      = tempdir( CLEANUP => 1 );
my $PASSWORD = q{s3cret 'pass"};

sub slurp {
    my ($name) = @_;
    open my $fh, '<:raw', "$dir/$name" or return undef;
    return do { local $/ = undef; <$fh> };
}

sub install {
    my ( $name, $code ) = @_;
    return write_atomically( "$dir/$name", <<~"END", oct 755 );
        #!$^X
        sub keep { open my \$fh, '>>', "$dir/\$_[0]" or die; print {\$fh} \$_[1] }
        if ( "\@ARGV" =~ /--help/ )         { print "$name  Ver 8.4.2 for Linux\\n"; exit }
        if ( "\@ARGV" =~ /--execute=(.*)/ ) { keep( queries => "\$1\\n" ); print "4096\\n"; exit }
        keep( "$name.arguments" => "\@ARGV" );
        \$| = 1;
        $code
        END
}

# Returns the error, if any. By default mysql keeps what it got once it has seen the end of its input.
sub replay {
    my (%case) = @_;
    unlink map { "$dir/$_" } qw(ran queries mysql.arguments);
    install( mysqlbinlog => $case{mysqlbinlog} // 'print while <STDIN>' );
    install( mysql       => $case{mysql}       // 'keep( ran => join q{}, <STDIN> )' );
    my %settings = ( client_bindir => $dir, host => 'db', port => 1, user => 'u', password => $PASSWORD );
    my $write    = $case{write} // sub { $_[0]->("one;\0\r\n") };
    return eval { MasterHA::Node::Replay->new( { %settings, %case } )->run( %case, write => $write ); q{} } // $@;
}

sub failing_with {
    my ($words) = @_;
    write_atomically( "$dir/words", $words );
    return replay( mysql => "open W, '$dir/words'; print STDERR <W>; exit 1", write => sub { $_[0]->( "x\n" x 1e6 ) } )
        =~ s{\A\Q$dir\E/mysql exited with 1}{}r;
}

subtest 'a replay' => sub {
    is replay( disable_log_bin => 1 ), q{},                                'succeeds';
    is slurp('ran'),                   "SET sql_log_bin = 0;\none;\0\r\n", 'with the bytes unchanged';
    like slurp('mysql.arguments'),   qr/\A--no-defaults .*--binary-mode --skip-reconnect/, 'free of option files';
    unlike slurp('mysql.arguments'), qr/s3cret/,                                           'with no password on show';

    is replay( is_sql => 1, mysqlbinlog => 'exit 1' ) . slurp('ran'), "one;\0\r\n", 'text goes straight to mysql';
    like replay( flavor        => 'mariadb' ),     qr/cannot read the logs of mariadb/, 'the wrong make is refused';
    like replay( client_bindir => "$dir/absent" ), qr/neither mysql nor mariadb is in/, 'a missing client is named';
};

subtest "MariaDB's client does not insist on TLS" => sub {
    for my $case ( [ 'from 11.8.9-MariaDB,', 1 ], [ 'Ver 14.14 Distrib 5.7.20,', 0 ] ) {
        my ( $version, $is_told ) = @$case;
        write_atomically( "$dir/$_", <<~"END", oct 755 ) for qw(mysql mysqlbinlog);
            #!/bin/sh
            case "\$*" in *--help*) echo 'x $version'; echo '  --ssl-verify-server-cert';; *) echo "1 \$*";; esac
            END
        my $replay = MasterHA::Node::Replay->new(
            { client_bindir => $dir, host => 'db', port => 1, user => 'u', is_tls_offered => 1 } );
        is $replay->query('DO 1') =~ /--skip-ssl-verify-server-cert/ ? 1 : 0, $is_told, $version;
    }
};

subtest 'mysql never sees the end of a broken stream' => sub {
    like replay( mysqlbinlog => 'print "DROP TABLE t1"; kill KILL => $$' ), qr/mysqlbinlog was killed by signal 9/,
        'mysqlbinlog is killed';
    is slurp('ran'), undef, 'and half a statement does not run';
    like replay( mysqlbinlog => 'print <STDIN>; warn "ERROR: bad event\n"; exit 1' ), qr/with 1: ERROR: bad event$/,
        'mysqlbinlog fails at the end';
    is slurp('ran'),                                                undef,       'likewise';
    is replay( write => sub { $_[0]->('half'); die "no more\n" } ), "no more\n", 'the source fails';
    is slurp('ran'),                                                undef,       'likewise';
};

subtest 'a long preparation does not look like a stall' => sub {
    my ( @told, $told_early );
    my $slowly = sub {
        my ($emit) = @_;
        $emit->('one;');
        sleep 1;
        $emit->('two;');
        $told_early = "@told";
    };
    replay( write => $slowly, on_progress => sub { push @told, @_ } );
    like $told_early, qr/\b8\z/, 'progress shows before the clients start';
};

subtest 'max_allowed_packet' => sub {
    replay( largest => sub { 100 } );
    unlike slurp('queries'), qr/SET/, 'is left alone when it is enough';
    replay( largest => sub { 4000 } );
    like slurp('queries'), qr/= 1073741824\n\z/,                        'else raised';
    like slurp('ran'),     qr/\ASET GLOBAL max_allowed_packet = 4096;/, 'and put back by the first statement';
    replay( largest => sub { 4000 }, mysql => 'exit 1' );
    like slurp('queries'), qr/= 4096\n\z/, 'or after a failure';
};

subtest "the client's words hold no data" => sub {
    my $at    = 'ERROR 1062 (23000) at line 3:';
    my $near  = 'ERROR 1064 (42000) at line 3: You have an error near';
    my $table = q{ERROR 1146 (42S02) at line 3: Table 'app.t' doesn't exist};
    my $rule  = '-' x 14;
    my %cases = (
        "$at Duplicate entry 'it's\nprivate' for key 't.PRIMARY'\n" => "$at Duplicate entry '...' for key 't.PRIMARY'",
        "$near 'private\nand more"                                  => "$near '...'",
        "$rule\nINSERT 'private\nERROR 1 (A): private'\n$rule\n\n$table\n" => $table,
        "mysql: cannot use $PASSWORD\nprivate\n"                           => 'mysql: cannot use ...',
    );
    is failing_with($_), ": $cases{$_}\n", $cases{$_} for sort keys %cases;
};

done_testing;
