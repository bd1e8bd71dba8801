package Test::Cluster::Build;
use v5.26;
use Moo;
use experimental 'signatures';

# One server build: where its programs are, and an initialised data directory to copy.

use Digest::SHA qw(sha1_hex);
use Fcntl       qw(LOCK_EX);
use File::Path  qw(make_path remove_tree);
use List::Util  qw(first pairs);
use Test::Cluster::Process;
use Test::Cluster::Util qw(cache_dir find_program give_up spew);

use constant NAMES => qw(mariadb mysql-5.7 mysql-8.0 mysql-8.4 mysql-9.6);

has name => ( is => 'ro', required => 1 );
has home => ( is => 'lazy' );

sub named ( $class, $name ) {
    state %builds;
    give_up( "There is no build '$name'; choose from " . join ', ', NAMES ) if !grep { $_ eq $name } NAMES;
    return $builds{$name} //= $class->new( name => $name );
}

sub _build_home ($self) {
    return ( find_program('mariadbd') // return undef ) =~ s{/[^/]+/mariadbd\z}{}r if $self->is_mariadb;
    my $prefix = cache_dir() . '/' . $self->name;
    return first { -x "$_/bin/mysqld" } reverse glob qq{"$prefix.*"};
}

sub is_installed ($self) { return defined $self->home }
sub is_mariadb   ($self) { return $self->name eq 'mariadb' }

# MySQL 8.0 and later, which say SOURCE and REPLICA.
sub is_modern ($self) { return !$self->is_mariadb && $self->name ne 'mysql-5.7' }

sub program ( $self, $name ) {
    my %mariadb = ( mysqld => 'mariadbd', mysql => 'mariadb', mysqlbinlog => 'mariadb-binlog' );
    return $self->is_mariadb ? find_program( $mariadb{$name} // $name ) : $self->home . "/bin/$name";
}

# What the data directory's files depend on, so initialising and running must agree on it.
sub storage_options ($self) {
    return (
        innodb_buffer_pool_size => '32M',
        innodb_use_native_aio   => 0,
        innodb_flush_method     => 'fsync',
        innodb_doublewrite      => 0,
        $self->is_modern ? ( innodb_redo_log_capacity => '16M' ) : ( innodb_log_file_size => '16M' ),
    );
}

# A mysqld that has given up root cannot reach root's cache, so it gets a copy of what it loads late.
sub runtime_options ( $self, $dir ) {
    return () if $self->is_mariadb;
    my ( $home, $copy ) = ( $self->home, "$dir/builds/" . $self->name );
    if ( !-d $copy ) {
        make_path("$copy/english");
        my @plugins  = glob qq{"$home/lib/plugin/{semisync,mysql_clone,component_reference_cache}*.so"};
        my $messages = first { -f } map { "$home/$_/english/errmsg.sys" } qw(share/mysql share);
        _run( $dir, 'cp', @plugins,  $copy );
        _run( $dir, 'cp', $messages, "$copy/english" );
    }
    return ( basedir => $copy, plugin_dir => $copy, lc_messages_dir => $copy );
}

sub template ( $self, $dir ) {
    my $identity = join ' ', $self->storage_options, ( stat $self->program('mysqld') )[ 7, 9 ];
    my $template = sprintf '%s/datadirs/%s-%.8s', cache_dir(), $self->name, sha1_hex($identity);
    return $template if -d $template;

    make_path( cache_dir() . '/datadirs' );
    open my $lock, '>', "$template.lock" or give_up("Cannot write $template.lock: $!");
    flock $lock, LOCK_EX or give_up("Cannot lock $template.lock: $!");
    return $template if -d $template;
    remove_tree("$template.new");
    $self->_initialise( $dir, "$template.new" );
    rename "$template.new", $template or give_up("Cannot rename $template.new: $!");
    return $template;
}

sub _initialise ( $self, $dir, $datadir ) {
    my @options = ( '--no-defaults', "--datadir=$datadir", map { "--$_->[0]=$_->[1]" } pairs $self->storage_options );
    push @options, '--user=root' if $> == 0;
    if ( $self->is_mariadb ) {

        # root has no password, so it must be reachable only through the socket.
        my $sql = spew( "$dir/init.sql", "DELETE FROM mysql.global_priv WHERE Host <> 'localhost';\n" );
        _run(
            $dir,     find_program('mariadb-install-db'),
            @options, qw(--force --skip-test-db --auth-root-authentication-method=normal),
            "--extra-file=$sql"
        );
        return;
    }
    my %runtime = $self->runtime_options($dir);
    push @options, map { "--$_=$runtime{$_}" } sort keys %runtime;
    _run( $dir, $self->program('mysqld'), @options, qw(--initialize-insecure --skip-log-bin) );
    unlink "$datadir/auto.cnf";    # each copy makes up its own server_uuid
    return;
}

sub _run ( $dir, @command ) {
    return Test::Cluster::Process->new( dir => $dir, command => \@command, timeout => 180 )->check;
}

1;
