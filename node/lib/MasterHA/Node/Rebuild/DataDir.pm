package MasterHA::Node::Rebuild::DataDir;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Fcntl      qw(LOCK_EX O_CREAT O_EXCL O_WRONLY);
use File::Path ();
use IO::Handle;
use List::Util qw(any sum0 uniq);
use POSIX      ();

use MasterHA::Node::PrivateDir qw(sync_directory_of write_atomically);

# A server's files, and their exchange for a copy. The data directory itself stays: it may be a mount point, or all
# that mysqld may write in. So the copy and the old data lie in a hidden directory inside it, where no server looks.

use constant WORK => '.masterha-rebuild';

# mariadb-backup takes a directory with no file in it for a database, and its stream then cannot be unpacked.
use constant {
    NOTE      => 'README',
    NOTE_TEXT => "masterha_rejoin --rebuild keeps its copy (new-*) and the old data (old-*) here.\n"
};

# Only what a server has made is taken away. Certificates, option files and an operator's own files stay.
my $TABLE_FILE  = qr/\Adb[.]opt\z|[.](?:frm|ibd|sdi|MYD|MAD|CSV|ARZ)\z/;
my $SIDE_FILE   = qr/\A[#]|[.](?:MYI|MAI|CSM|ARM|MRG|TRG|TRN|par|isl|cfg|cfp)\z/;
my $ENGINE_FILE = qr/\A(?:[#]|ibdata|ib_|ibtmp|undo_?[0-9]|aria_log|ddl_recovery|tc[.]log\z)|[.]ib[du]\z/;
my $SOURCE_FILE = qr/\A(?:auto[.]cnf|(?:master|multi-master|relay-log|worker-relay-log).*[.]info(?:[.][0-9]+)?)\z/;
my $LOG_SUFFIX  = qr/(?<!aria_log)[.](?:[0-9]{6,}(?:[.]idx)?|index|state)\z/;
my $BACKUP_FILE = qr/\A(?:xtrabackup_|mariadb_backup_|backup-my[.]cnf\z|masterha_position\z)/;

# Takes { datadir, logs, binlog, directories, tablespaces }: the paths of its series of logs without their suffix, that of
# the binlog among them, the other directories that it uses, and the names of InnoDB's system files. With { clone_dir },
# a copy arrives there first.
sub new ( $class, $layout ) {
    my $datadir = $layout->{datadir} // q{};
    die "'$datadir' is not a data directory\n" if $datadir !~ m{\A/.*[^/]\z}s || !-d $datadir;
    return bless {%$layout}, $class;
}

sub path     ($self)        { return $self->{datadir} }
sub work_dir ($self)        { return "$self->{datadir}/" . WORK }
sub copy_dir ( $self, $id ) { return $self->work_dir . '/new-' . _checked($id) }
sub old_dir  ( $self, $id ) { return $self->work_dir . '/old-' . _checked($id) }

# Why its files could not be exchanged.
sub obstacles ($self) {
    my ( $datadir, $owner ) = ( $self->path, ( stat $self->path )[4] );
    return "$datadir belongs to uid $owner, and ssh_user is neither that user nor root" if $> != 0 && $> != $owner;
    my @dirs = grep { -d } map { "$datadir/$_" } $self->_data_entries;
    return ( map { "ssh_user cannot write in $_" } grep { !-w } $self->_log_dirs ),
        (
        map { "$_ is the data directory of another server" }
        grep { -d "$_/mysql" } map { "$datadir/$_" } _entries($datadir)
        ),
        ( map { "$_ is a link to another place" } grep { -l } map { "$datadir/$_" } $self->_data_entries ),
        map { "$_ lies on another file system" } grep { (stat)[0] != ( stat $datadir )[0] } @dirs;
}

# An operator's files that would go with their database's directory, where SELECT INTO OUTFILE puts them.
sub strays ($self) {
    my @databases = grep { !/\A[#]/ } $self->_data_entries;
    return map {
        my $name = $_;
        map { "$name/$_" } grep { !/$TABLE_FILE|$SIDE_FILE/ } _entries( $self->path . "/$name" );
    } @databases;
}

# What a copy of it would take.
sub data_bytes ($self) {
    return sum0 map { _bytes( $self->path . "/$_" ) } $self->_data_entries;
}

sub copy_bytes ($self) {
    return sum0 map { _bytes($_) } $self->_copies;
}

# The clone plugin does not write inside the data directory. Returns a place for it: on the same file system if possible,
# and by choice in $files_dir (secure_file_priv), where AppArmor and SELinux let mysqld write.
sub place_for_clone ( $self, $files_dir, $port ) {
    my $datadir = $self->path;
    my @dirs    = grep { m{\A/} && index( "$_/", "$datadir/" ) && -d && -w } map { s{/+\z}{}r } $files_dir // (),
        $datadir =~ s{[^/]+\z}{}r;
    my ($dir) = ( ( grep { (stat)[0] == ( stat $datadir )[0] } @dirs ), @dirs );
    return "$dir/masterha-clone-$port" if defined $dir;
    die
        "the clone needs a directory outside $datadir, and ssh_user may write neither beside that nor in secure_file_priv\n";
}

sub arrival_dir ( $self, $id ) {
    return defined $self->{clone_dir} ? "$self->{clone_dir}/new-" . _checked($id) : $self->copy_dir($id);
}

# The clone plugin makes the copy's directory itself.
sub make_room ( $self, $id ) {
    $self->remove_copies;
    $self->_make($_) for $self->work_dir, $self->{clone_dir} // $self->copy_dir($id);
    return write_atomically( $self->work_dir . '/' . NOTE, NOTE_TEXT, oct 644 );
}

# ready: there is only a copy. partial: the exchange has begun. done. none: there is neither copy nor old data.
sub progress ( $self, $id ) {
    my ( $copy, $old ) = ( $self->copy_dir($id), $self->old_dir($id) );
    return -d $old                      ? 'done'    : 'none' if !-d $copy;
    return -d $old || -d "$old.partial" ? 'partial' : 'ready';
}

# Goes on where it was cut short. $require_stopped dies if a server uses these files.
sub swap ( $self, $id, $require_stopped ) {
    my ( $lock, $copy, $old ) = ( $self->_lock, $self->copy_dir($id), $self->old_dir($id) );
    return                         if $self->progress($id) eq 'done';
    die "the copy $copy is gone\n" if !-d $copy;
    $require_stopped->();
    $self->_move_old_out($id) if !-d $old;
    for my $name ( grep { !/\A[.]/ } _entries($copy) ) {
        next if !-d "$copy/$name" && $name =~ /$SOURCE_FILE|$LOG_SUFFIX|$BACKUP_FILE/;    # the donor's own
        $self->_move_in( "$copy/$name", $self->path . "/$name" );
    }
    $self->_keep_binlog_number($id);
    _move( $copy, "$copy.rest" );
    _sync($copy);
    return $self->remove_copies;
}

sub remove_placeholder ( $self, $id ) {
    my $path = $self->_last_binlog($id);
    unlink $path if defined $path && -z $path;
    return;
}

sub old_dirs ( $self, $id ) {
    return grep { -d } $self->old_dir($id), map { $self->_old_logs_dir( $_, $id ) } $self->_outer_log_dirs;
}

sub remove_old ( $self, $id ) {
    _remove( $self->old_dirs($id) );
    return $self->_leave_work_dir;
}

sub remove_copies ($self) {
    _remove( $self->_copies );
    rmdir for $self->{clone_dir} // ();
    return $self->_leave_work_dir;
}

sub _leave_work_dir ($self) {
    return if any { $_ ne NOTE } _entries( $self->work_dir );
    unlink $self->work_dir . '/' . NOTE;
    rmdir $self->work_dir;
    return;
}

sub _move_old_out ( $self, $id ) {
    my ( $datadir, $old ) = ( $self->path, $self->old_dir($id) );
    $self->_make("$old.partial");
    for my $stem ( $self->{logs}->@* ) {
        my ( $dir, $name ) = _split($stem);
        my $aside = $dir eq $datadir ? "$old.partial" : $self->_old_logs_dir( $dir, $id );
        my @files = grep { /\A\Q$name\E$LOG_SUFFIX/ } _entries($dir) or next;
        $self->_make($aside);
        _move( "$dir/$_", "$aside/$_" ) for @files;
        _sync("$dir/$files[0]");
    }
    _move( "$datadir/$_", "$old.partial/$_" ) for $self->_data_entries;
    _sync("$datadir/mysql");
    _move( "$old.partial", $old );
    return _sync($old);
}

# What is still here is not data, so it wins. A directory may have the name of a database all the same.
sub _move_in ( $self, $from, $to ) {
    return _move( $from, $to ) if !lstat $to;
    return                     if !-d $from;
    $self->_move_in( "$from/$_", "$to/$_" ) for _entries($from);
    return;
}

# A server numbers a binlog after the highest file that it finds. So an old position never passes for a new one.
sub _keep_binlog_number ( $self, $id ) {
    my $path = $self->_last_binlog($id);
    if ( defined $path && !lstat $path ) {
        sysopen my $file, $path, O_WRONLY | O_CREAT | O_EXCL or die "cannot create $path: $!\n";
    }
    return _sync( $self->path . '/mysql' );
}

sub _last_binlog ( $self, $id ) {
    my ( $dir, $name ) = _split( $self->{binlog} // return undef );
    my $aside = $dir eq $self->path ? $self->old_dir($id) : $self->_old_logs_dir( $dir, $id );
    my ($number) = sort { $b <=> $a } map { /\A\Q$name\E[.]([0-9]+)\z/ } _entries($aside);
    return defined $number ? "$dir/$name.$number" : undef;
}

sub _data_entries ($self) {
    my $datadir = $self->path;
    return
        grep { -d "$datadir/$_" ? $self->_is_database($_) : /$ENGINE_FILE|$SOURCE_FILE/ || $self->_is_tablespace($_) }
        grep { !/\A(?:[.]|lost[+]found\z)/ } _entries($datadir);
}

sub _is_tablespace ( $self, $name ) {
    return any { $_ eq $name } ( $self->{tablespaces} // [] )->@*;
}

# MySQL's database without tables is an empty directory.
sub _is_database ( $self, $name ) {
    my $path    = $self->path . "/$name";
    my @entries = _entries($path);
    return 1 if $name =~ /\A[#]/ || any { /$TABLE_FILE/ } @entries;
    return !@entries && !any            { $_ eq $path } $self->_log_dirs, ( $self->{directories} // [] )->@*;
}

sub _log_dirs ($self) {
    return uniq map { ( _split($_) )[0] } $self->{logs}->@*;
}

sub _outer_log_dirs ($self) {
    return grep { $_ ne $self->path } $self->_log_dirs;
}

sub _old_logs_dir ( $self, $dir, $id ) {
    return "$dir/.masterha-old-" . _checked($id);
}

sub _copies ($self) {
    return map {
        my $dir = $_;
        map { "$dir/$_" } grep { /\Anew-/ } _entries($dir);
    } $self->work_dir, $self->{clone_dir} // ();
}

sub _make ( $self, $dir ) {
    mkdir $dir, oct 700 or $!{EEXIST} or die "cannot create $dir: $!\n";
    die "$dir is not a directory; remove it\n" if -l $dir || !-d _;
    return                                     if $> != 0;
    POSIX::lchown( ( stat $self->path )[ 4, 5 ], $dir ) or die "cannot give away $dir: $!\n";
    return;
}

# An exchange goes on after its manager has been killed, and the next one waits for it.
sub _lock ($self) {
    open my $lock, '<', $self->work_dir or die 'cannot open ' . $self->work_dir . ": $!\n";
    flock $lock, LOCK_EX or die 'cannot lock ' . $self->work_dir . ": $!\n";
    return $lock;
}

sub _entries ($dir) {
    my $listing;
    if ( !opendir $listing, $dir ) { return $!{ENOENT} || $!{ENOTDIR} ? () : die "cannot list $dir: $!\n" }
    return grep { !/\A[.][.]?\z/ } sort readdir $listing;
}

# A copy grows and shrinks while we look. A donor's database or table may be a link to a larger disk.
sub _bytes ($path) {
    return -s _ || 0 if stat($path) && !-d _;
    return sum0 map { _bytes($_) } grep { !( -l && -d ) } map { "$path/$_" } _entries($path);
}

sub _move ( $from, $to ) {
    return rename( $from, $to ) || die "cannot move $from to $to: $!\n";
}

sub _sync ($entry) {
    return sync_directory_of($entry) || die "cannot sync the directory of $entry: $!\n";
}

sub _remove (@dirs) {
    return if !@dirs;
    File::Path::remove_tree( @dirs, { error => \my $errors } );
    die 'cannot remove ' . join( ': ', $errors->[0]->%* ) . "\n" if @$errors;
    return;
}

sub _split ($path) {
    return $path =~ m{\A(.*)/([^/]+)\z}s ? ( $1, $2 ) : die "'$path' is not the path of a log\n";
}

sub _checked ($id) {
    return ( $id // q{} ) =~ /\A[0-9a-z-]+\z/a ? $id : die "not the name of a copy\n";
}

1;
