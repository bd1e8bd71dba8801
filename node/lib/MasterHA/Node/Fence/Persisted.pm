package MasterHA::Node::Fence::Persisted;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use IO::Handle;

use MasterHA::Node::Fence::Json qw(from_json to_json);
use MasterHA::Node::PrivateDir  qw(read_file write_atomically);

our @EXPORT_OK = qw(persisted_path persisted_entries is_ours can_persist persist);

# The variables of SET PERSIST (MySQL 8), which win over every option file and the command line.

use constant AUTHOR => 'masterha-fence';

sub persisted_path ($datadir) {
    return "$datadir/mysqld-auto.cnf";
}

# By name, each as { Value, Metadata }. Dies if they cannot be read.
sub persisted_entries ($datadir) {
    return { map { _entries_in($_) } _sections( _load($datadir) // {} ) };
}

sub is_ours ($entry) {
    return $entry && ( $entry->{Metadata}{User} // '' ) eq AUTHOR;
}

# A backup is left by a write that was cut short, and is read in place of the file.
sub can_persist ($datadir) {
    my $path = persisted_path($datadir);
    return !-l $path && !-e "$path.backup" && -d $datadir && ( $> == 0 || -o _ );
}

# Each change is a value, a whole entry to put back, or undef to remove it. $version is the server's, as 80400.
sub persist ( $datadir, $version, %changes ) {
    my $content = _load($datadir) // { Version => $version >= 80_029 ? 2 : 1 };
    my $section = $content->{ $content->{Version} == 1 ? 'mysql_server' : 'mysql_dynamic_variables' } //= {};
    for my $name ( sort keys %changes ) {
        delete $_->{$name} for _sections($content);
        my $change = $changes{$name} // next;
        $section->{$name} =
            ref $change
            ? $change
            : { Value => $change, Metadata => { Timestamp => time * 1_000_000, User => AUTHOR, Host => 'localhost' } };
    }
    return _save( $datadir, to_json($content) );
}

# The server passes over a file that it cannot read, and does not start with one that is torn.
sub _save ( $datadir, $json ) {
    return write_atomically( persisted_path($datadir), $json, oct 600, $> == 0 ? ( stat $datadir )[ 4, 5 ] : () );
}

sub _load ($datadir) {
    my $path = persisted_path($datadir);
    my $text = read_file($path) // return $!{ENOENT} ? undef : die "cannot read its persisted variables in $path: $!\n";
    my $content = eval { from_json($text) };
    return ref $content eq 'HASH' && $content->{Version} ? $content : die "cannot make sense of $path\n";
}

sub _sections ($parent) {
    return map { ( $_, _sections($_) ) } grep { ref eq 'HASH' && !exists $_->{Value} } values %$parent;
}

sub _entries_in ($section) {
    return %$section{ grep { ref $section->{$_} eq 'HASH' && exists $section->{$_}{Value} } keys %$section };
}

1;
