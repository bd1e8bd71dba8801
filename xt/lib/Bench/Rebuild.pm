package Bench::Rebuild;
use v5.26;
use Moo;
use experimental 'signatures';

# One rebuild of db2 from db1, and the bare copy that it rests on.

use Test::Cluster::Util qw(give_up now);
use Test::Rebuild       qw(configure rebuild);

has cluster => ( is => 'ro', required => 1 );

# megabits: the speed of the link into db2, if it is to have one.
sub run ( $self, %how ) {
    my $cluster = $self->cluster;
    my ( $donor, $target ) = $cluster->servers;
    $self->_fill( $donor, $how{megabytes} );
    $donor->run( qw(tc qdisc replace dev eth0 root tbf burst 1mb latency 50ms rate), "$how{megabits}mbit" )->check
        if $how{megabits};
    configure($cluster);

    my $bare  = $donor->is_mariadb ? $self->_bare_backup( $donor, $target ) : $self->_bare_clone( $donor, $target );
    my $began = now();
    my $run   = rebuild( $cluster, $target->name, { timeout => 1800 } );
    my $whole = now() - $began;
    my $rows  = 'SELECT MAX(id) FROM app.bulk';
    give_up( "The rebuild has failed:\n" . $run->log ) if $run->exit || $target->value($rows) != $donor->value($rows);
    $donor->run(qw(tc qdisc del dev eth0 root))->check if $how{megabits};
    my ($copy) = $run->log =~ /Copied .*, in ([\d.]+) s/;
    return $run->log,
        seconds           => $whole,
        'seconds copying' => $copy,
        'seconds bare'    => $bare,
        'times bare'      => $whole / $bare;
}

# Outside the binlog, in rows of 7 kB that fill their pages.
sub _fill ( $self, $server, $megabytes ) {
    return if $server->value(q{SELECT COUNT(*) FROM information_schema.tables WHERE table_name = 'bulk'});
    my $insert = 'INSERT INTO app.bulk (body) VALUES ' . join ',', (q{(REPEAT('x', 7400))}) x 122;
    $server->sql_unlogged( 'CREATE TABLE app.bulk (id int AUTO_INCREMENT PRIMARY KEY, body varbinary(7400))',
        ($insert) x $megabytes );
    return;
}

sub _bare_backup ( $self, $donor, $target ) {
    my ( $dir, $ssh ) = ( '/var/lib/bare', 'ssh ' . $self->cluster->ssh->options . q{ } . $target->ip );
    my $backup = 'mariadb-backup --no-defaults --backup --stream=xbstream --target-dir=/tmp --user=root --socket='
        . $donor->socket;
    return _time(
        $target, $dir,
        sub () {
            $donor->run( 'sh', '-c', "$backup | $ssh 'mkdir $dir && mbstream -x -C $dir'", { timeout => 1800 } )->check;
            $target->run( qw(mariadb-backup --prepare), "--target-dir=$dir", { timeout => 1800 } )->check;
        }
    );
}

sub _bare_clone ( $self, $donor, $target ) {
    my $has_plugin = q{SELECT COUNT(*) FROM information_schema.plugins WHERE plugin_name = 'clone'};
    $_->sql_unlogged(q{INSTALL PLUGIN clone SONAME 'mysql_clone.so'})
        for grep { !$_->value($has_plugin) } $donor, $target;
    $target->sql( 'SET GLOBAL clone_valid_donor_list = ?', $donor->ip . ':3306' );
    my $sql = sprintf q{CLONE INSTANCE FROM mha@'%s':3306 IDENTIFIED BY '%s' DATA DIRECTORY = '/var/tmp/bare'},
        $donor->ip,
        $self->cluster->password('mha');
    return _time( $target, '/var/tmp/bare', sub () { $target->sql($sql) } );
}

sub _time ( $target, $dir, $copy ) {
    my $began = now();
    $copy->();
    my $took = now() - $began;
    $target->run( qw(rm -r), $dir )->check;
    return $took;
}

1;
