package MasterHA::Server::Layout;
use MasterHA::Class;

use List::Util      qw(uniq);
use Types::Standard qw(HashRef);

# Where a server keeps its files and what tables it has, as far as a copy of it depends on that.

use constant LISTING_SECONDS => 600;

# Files that mysqld cannot start without, and settings that must be those with which they were made.
use constant ENGINE_DIRS => qw(innodb_data_home_dir innodb_log_group_home_dir innodb_undo_directory aria_log_dir_path);
use constant FORMATS     => qw(innodb_page_size innodb_data_file_path lower_case_table_names);

my @LOGS    = qw(log_bin_basename log_bin_index relay_log_basename relay_log_index);
my @OTHERS  = qw(tmpdir secure_file_priv);
my @APPLIER = qw(slave_preserve_commit_order replica_preserve_commit_order relay_log_info_repository);
my $SYSTEM  = q{('sys', 'information_schema', 'performance_schema')};

has server    => ( is => 'ro',   isa => 'MasterHA::Server',           required => 1 );
has snapshot  => ( is => 'ro',   isa => 'MasterHA::Server::Snapshot', required => 1 );
has variables => ( is => 'lazy', isa => HashRef );

sub _build_variables ($self) {
    my $names = join ',', map { "'$_'" } qw(datadir socket), ENGINE_DIRS, FORMATS, @LOGS, @OTHERS, @APPLIER;
    return { map { $_->{Variable_name} => $_->{Value} }
            $self->server->rows("SHOW GLOBAL VARIABLES WHERE Variable_name IN ($names)") };
}

sub datadir ($self) { return $self->variables->{datadir} =~ s{/+\z}{}r }

sub formats ($self) {
    return { map { $_ => $self->variables->{$_} // q{} } FORMATS };
}

# As the node's Rebuild::DataDir takes it.
sub for_node ($self) {
    my ( $variables, $snapshot ) = ( $self->variables, $self->snapshot );
    my @logs = (
        ( map { s/[.]index\z//r } grep { length } @$variables{@LOGS} ),
        map { $snapshot->relay_dir . "/$_" } map { $_->relay_stem // () } @{ $snapshot->channels }
    );
    return {
        datadir     => $self->datadir,
        logs        => [ uniq map { $self->_absolute($_) } @logs ],
        binlog      => $snapshot->has_binlog ? $self->_absolute( $variables->{log_bin_basename} ) : undef,
        directories => [ map { $self->_absolute($_) } map { split /:/ } grep { length } @$variables{@OTHERS} ],
        tablespaces => [ $variables->{innodb_data_file_path} =~ /(?:\A|;)([^:;]+)/g ],
    };
}

# The settings that put the engines' own files outside the data directory, as name=value.
sub outer_engine_dirs ($self) {
    my $variables = $self->variables;
    return map { "$_=$variables->{$_}" }
        ( grep { length $variables->{$_} && $self->_absolute( $variables->{$_} ) ne $self->datadir } ENGINE_DIRS ),
        $variables->{innodb_data_file_path} =~ m{/} ? 'innodb_data_file_path' : ();
}

# MySQL: do its tables show where its applier stands, with no gap before that?
sub keeps_exact_position ($self) {
    my $variables = $self->variables;
    return !!0 if ( $variables->{relay_log_info_repository} // 'TABLE' ) ne 'TABLE';
    return ( $self->snapshot->variable('slave_parallel_workers') // 0 ) <= 1
        || ( $variables->{replica_preserve_commit_order} // $variables->{slave_preserve_commit_order} ) eq 'ON';
}

sub tables ($self) {
    return $self->_names("table_schema <> 'mysql'");
}

# The tables whose rows are in none of these engines, each with its own. The server's logs do not count.
sub tables_outside ( $self, @engines ) {
    my $list = join ',', map { "'$_'" } @engines;
    return $self->_names( "engine NOT IN ($list) AND NOT (table_schema = 'mysql' AND table_name LIKE '%\\_log')",
        q{, ' (', engine, ')'} );
}

# Those with a DATA DIRECTORY, and MySQL's tablespaces elsewhere.
sub outer_files ($self) {
    return $self->_names(q{create_options LIKE '% DIRECTORY=%'}) if $self->snapshot->flavor eq 'mariadb';
    return grep { index $_, $self->datadir . '/' } map { $_->{name} } $self->server->rows(
        q{SELECT file_name AS name FROM information_schema.files WHERE file_name LIKE '/%' AND file_type <> 'TEMPORARY'},
        LISTING_SECONDS
    );
}

# Our session's port, as the server sees it.
sub client_port ($self) {
    my $host = $self->server->value('(SELECT host FROM information_schema.processlist WHERE id = CONNECTION_ID())');
    return $host =~ /:([0-9]+)\z/ ? 0 + $1 : 0;
}

sub _names ( $self, $condition, $more = q{} ) {
    return map { $_->{name} } $self->server->rows( <<~"SQL", LISTING_SECONDS );
        SELECT CONCAT(table_schema, '.', table_name$more) AS name FROM information_schema.tables
        WHERE table_schema NOT IN $SYSTEM AND $condition ORDER BY 1
        SQL
}

sub _absolute ( $self, $path ) {
    return ( $path =~ m{\A/} ? $path : $self->datadir . "/$path" ) =~ s{/[.]?(?=/|\z)}{}gr;
}

1;
